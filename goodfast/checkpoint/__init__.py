"""A model's folder, its migrations and its training record."""
