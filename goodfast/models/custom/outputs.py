"""What a user's module may return: states, logits and a loss, which are told apart by their shapes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from goodfast.errors import ArgumentError


class Outputs(NamedTuple):
    """The parts of what `forward` returned. At least one of the first two is there."""

    states: Tensor | None = None  # [B, L, width]
    logits: Tensor | None = None  # [B, L]
    loss: Tensor | float = 0.0

    @staticmethod
    def of(result: Any, shape: torch.Size, name: str) -> "Outputs":
        """From what the module called `name` returned for sequences of this `shape`, [B, L]."""
        values = result if isinstance(result, tuple) else (result,)
        parts = {_part(value, shape): value for value in values}
        if "" in parts or len(parts) < len(values) or not parts.keys() - {"loss"}:
            got = ", ".join(map(described, values))
            raise ArgumentError(
                f"{name}.forward must return floats: states [B, L, width], logits [B, L] or both, and at "
                f"most one scalar loss. Given B, L = {tuple(shape)}, it returned {got}."
            )
        return Outputs(**parts)


def _part(value: Any, shape: torch.Size) -> str:
    if not isinstance(value, Tensor):
        return "loss" if isinstance(value, int | float) else ""
    if not value.is_floating_point() or (value.ndim and value.shape[:2] != shape):
        return ""
    return {0: "loss", 2: "logits", 3: "states"}.get(value.ndim, "")


def described(value: Any) -> str:
    """A tensor's type and shape, or any other value's type, for an error message."""
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
