"""Directions in activation space: estimate them, combine them, and take them elsewhere."""

from directions.decomposition import Factorial, factorial
from directions.direction import Direction, load
from directions.estimators import mean_difference, paired_pca, whitened_difference

__all__ = ["Direction", "Factorial", "factorial", "load", "mean_difference", "paired_pca", "whitened_difference"]
