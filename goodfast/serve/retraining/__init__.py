"""Fits a model afresh from the store, keeps the earlier ones, and goes back to them."""
