"""Predictions for a whole log."""
