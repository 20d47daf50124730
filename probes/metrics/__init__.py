"""Metrics, each with an interval over independent units."""
