"""Comparisons, cross-validation and intervals."""
