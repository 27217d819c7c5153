"""One function for each fused operation. Each picks the kernel or the reference, call by call."""
