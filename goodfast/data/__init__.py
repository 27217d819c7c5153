"""Logs, vocabularies, splits and packed batches. Nothing here knows of any model."""
