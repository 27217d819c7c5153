"""Keeps the C library from giving memory back to the system between one piece of work and the next."""

import numpy as np


def keep_freed_memory() -> None:
    """Without this, a fifth of a loop over NumPy arrays of a few megabytes can go on page faults.

    glibc keeps twice the largest block that it has seen freed, among those under 32 MiB: see mallopt(3).
    Elsewhere this does nothing.
    """
    np.empty(31 << 20, np.uint8)
