"""The training record: which answers a model has learned from."""
