"""The database of students. `database.Store` opens it, and each other module holds one table's statements."""
