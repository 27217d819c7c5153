"""What a check for leaks finds."""

from dataclasses import dataclass

import numpy as np

# A change below these, relative to the state's size, is rounding. Other shapes take other kernels.
SAME_SHAPE, OTHER_SHAPE = 1e-4, 2e-3


@dataclass(frozen=True)
class Leak:
    """One thing that a state depends on and must not.

    Attributes:
        source: what the state depends on, such as "its own answer".
        step: the first step at which that was seen, counted from 0.
        change: the largest change that it caused, relative to the state's size.
    """

    source: str
    step: int
    change: float

    def __str__(self) -> str:
        return f"the state at step {self.step} depends on {self.source} (it moved by {self.change:.2g})"


@dataclass(frozen=True)
class Causality:
    """The result of `check_causality`. It is true if no leak was found.

    Attributes:
        backbone: the name of what was checked.
        leaks: each leak that was found.
    """

    backbone: str
    leaks: tuple[Leak, ...]

    def __bool__(self) -> bool:
        return not self.leaks

    def __str__(self) -> str:
        if not self.leaks:
            return f"{self.backbone}: no leak found."
        return f"{self.backbone} leaks. Counting steps from 0, " + "; ".join(map(str, self.leaks)) + "."


def leaks_in(source: str, change: np.ndarray, step: np.ndarray, tolerance: float = SAME_SHAPE) -> list[Leak]:
    """One leak if any state's relative `change` is NaN or above `tolerance`, and otherwise none."""
    change = np.nan_to_num(change, nan=np.inf, posinf=np.inf)
    moved = change > tolerance
    return [Leak(source, int(step[moved].min()), float(change.max()))] if moved.any() else []
