"""One small reader for each layout."""
