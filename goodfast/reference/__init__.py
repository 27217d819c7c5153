"""Every fused operation in plain PyTorch, written to be read beside the papers' equations.

Nothing here is tuned. The Triton kernels and the CPU forms in `goodfast.ops.cpu` are tested against it.
"""
