"""A live student's state, and how it takes in new answers."""
