"""The default model: its features, its network, the same network in NumPy, and its pretraining."""
