"""The finding, the checks and the figures, for readers who need know nothing of transformers."""
