"""Runs the pieces of a training step side by side, with a result that does not depend on the cores."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from goodfast.cores import in_parallel


class OrderedSum:
    """Adds up lists of tensors in the order of their numbers, whichever thread brings them, and whenever.

    Rounding depends on the order of a sum. A list is kept only until those before it have come.

    Attributes:
        totals: for each place in the lists, the sum so far, or None if no list has had a tensor there.
    """

    def __init__(self, length: int) -> None:
        self.totals: list[Tensor | None] = [None] * length
        self._waiting: dict[int, Sequence[Tensor | None]] = {}
        self._next, self._lock = 0, threading.Lock()

    def add(self, number: int, tensors: Sequence[Tensor | None]) -> None:
        """Bring the list with this number. They count from 0."""
        with self._lock:
            self._waiting[number] = tensors
            while self._next in self._waiting:
                self._add(self._waiting.pop(self._next))
                self._next += 1

    def _add(self, tensors: Sequence[Tensor | None]) -> None:
        totals, terms = [], []
        for place, (total, tensor) in enumerate(zip(self.totals, tensors, strict=True)):
            if total is None and tensor is not None:
                # Autograd may give one tensor as the gradient of two weights, or give a broadcast view.
                self.totals[place] = tensor.clone(memory_format=torch.contiguous_format)
            elif total is not None and tensor is not None:
                totals.append(total)
                terms.append(tensor)
        if terms:
            torch._foreach_add_(totals, terms)


def backward_side_by_side(losses: Sequence[Callable[[], Tensor]], weights: Sequence[Tensor]) -> Tensor:
    """Set the weights' gradients to those of the sum of `losses`, which run in parallel. Returns the sum."""
    trained = [weight for weight in weights if weight.requires_grad]
    summed = OrderedSum(len(trained))

    def differentiate(number: int) -> Tensor:
        loss = losses[number]()
        summed.add(number, torch.autograd.grad(loss, trained, allow_unused=True))
        return loss.detach()

    values = in_parallel(differentiate, range(len(losses)))
    for weight, gradient in zip(trained, summed.totals, strict=True):
        weight.grad = gradient
    return torch.stack(values).sum()
