"""Mastery, recommendations and question analysis."""
