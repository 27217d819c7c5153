"""One function for each operation. Each picks the kernel, the CPU form or the reference, call by call."""
