"""Cross-validated comparisons of layers, and transfer between data sets."""
