"""The HTTP service, and the database in which it keeps students' answers."""
