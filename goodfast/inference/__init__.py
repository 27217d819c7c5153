"""Bulk prediction, metrics, and a student's state."""
