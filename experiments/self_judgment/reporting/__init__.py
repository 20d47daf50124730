"""The finding, the checks and the figures."""
