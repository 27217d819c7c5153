"""Comparisons of models, and cross-validation."""
