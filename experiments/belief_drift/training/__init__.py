"""The loss against drift, and the adapters that are trained on it."""
