"""Every fused operation in plain PyTorch. This is also the CPU path."""
