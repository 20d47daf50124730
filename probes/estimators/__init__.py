"""Probes, as scikit-learn estimators on Activations."""
