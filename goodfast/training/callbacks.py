"""The user's functions that are called after each epoch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from goodfast.errors import ArgumentError
from goodfast.training import distributed

# It is given the epoch's figures, and returns True to stop training.
Callback = Callable[[dict[str, Any]], Any]


def checked_callbacks(callbacks: Iterable[Callback] | None) -> list[Callback]:
    """The callbacks as a list. Raises `ArgumentError` unless each can be called."""
    listed = list(callbacks or ()) if callbacks is None or isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise ArgumentError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return listed


def ask_to_stop(callbacks: Sequence[Callback], figures: dict[str, Any], device: torch.device) -> bool:
    """Call every callback with a copy of an epoch's figures, and say whether any returned True.

    Only a boolean counts, so that a callback that ends in `file.write(...)` does not stop the run. When
    several processes train together, one that asks to stop stops them all.
    """
    results = [callback(dict(figures)) for callback in callbacks]
    stop = any(isinstance(result, bool | np.bool_) and result for result in results)
    if distributed.processes() == 1:
        return stop
    return bool(distributed.mean_over_processes(torch.tensor(float(stop), device=device)) > 0)
