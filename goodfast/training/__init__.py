"""Fitting: the loop, a step, its CUDA graph, several processes, resuming and the leak check."""
