"""Checks a caller's padded tensors, and moves them to the packed layout and back."""

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.errors import ArgumentError
from goodfast.ops.cpu import eager_cpu


def check_tensor(
    name: str, value: object, shape: tuple[int | str, ...], kind: str, device: torch.device
) -> None:
    """Refuse, by name, an argument with the wrong shape, dtype or device.

    A size in `shape` that is text may have any value. `kind` is "floating-point" or "any".
    """
    if not isinstance(value, Tensor):
        raise ArgumentError(f"{name} must be a tensor, not {type(value).__name__}.")
    sizes = zip(value.shape, shape, strict=False)
    if value.ndim != len(shape) or any(not isinstance(want, str) and got != want for got, want in sizes):
        raise ArgumentError(
            f"{name} must have shape [{', '.join(map(str, shape))}], not {list(value.shape)}."
        )
    fits = {"floating-point": value.is_floating_point(), "any": True}
    if not fits[kind]:
        raise ArgumentError(f"{name} must have a {kind} dtype, not {value.dtype}.")
    if value.device != device:
        raise ArgumentError(f"{name} is on {value.device}, but the module is on {device}.")


def may_read(x: Tensor) -> bool:
    """Whether Python may look at x's values: not while compiling, nor while a CUDA graph is captured."""
    return not torch.compiler.is_compiling() and not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def as_mask(mask: Tensor | None, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A bool mask, from one of bools or of 0 and 1. With no mask, every answer is real."""
    if mask is None:
        return torch.ones(shape, dtype=torch.bool, device=device)
    check_tensor("mask", mask, shape, "any", device)
    if mask.dtype == torch.bool:
        return mask
    # Other values may belong to another convention, such as 0 and −∞, in which 0 marks a real answer.
    if may_read(mask) and not ((mask == 0) | (mask == 1)).all():
        raise ArgumentError("mask must hold only True and False, or 1 and 0. True and 1 mark real answers.")
    return mask == 1


class Packing:
    """Lays the real answers of a bool mask [students, length] end to end, and back again."""

    def __init__(self, mask: Tensor) -> None:
        self.mask, self.shape = mask, mask.shape
        # Counting the answers would stall a GPU, so there the padding is kept, after the real answers.
        capacity = max(int(mask.sum()), 1) if eager_cpu(mask) else mask.numel()
        self.source = (~mask).flatten().to(torch.uint8).argsort(stable=True)[:capacity]
        self.history = History.of_windows(mask.sum(1), capacity, mask.shape[1])

    def pack(self, x: Tensor) -> Tensor:
        """[students, length, ...] -> [tokens, ...], with zeros on padding."""
        return self._clean(x.flatten(0, 1).index_select(0, self.source))

    def unpack(self, x: Tensor) -> Tensor:
        """[tokens, ...] -> [students, length, ...], with zeros on padding."""
        padded = x.new_zeros(self.shape[0] * self.shape[1], *x.shape[1:])
        return padded.index_copy(0, self.source, self._clean(x)).unflatten(0, self.shape)

    def _clean(self, x: Tensor) -> Tensor:
        """Padding may hold anything, NaN included."""
        return torch.where(self.history.real.view(-1, *[1] * (x.ndim - 1)), x, 0)
