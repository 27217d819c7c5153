"""Windows, packed batches and histories."""
