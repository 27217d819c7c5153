"""Running statistics of a student's history, in NumPy."""
