"""Reading and writing logs: the schema, the readers, merging and the writers."""
