"""The small random problem on which a kernel is compared with the reference."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from goodfast.reference.spans import Spans

# Several times what rounding gives, and far below what a miscompiled kernel does.
TOLERANCE = {torch.float32: 2e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
# A gradient whose terms cancel is tiny, so its error is judged against this share of the upstream gradient.
FAINT = 0.05
FAILED = "failed its self-check"

Form = tuple[torch.dtype, tuple[int, ...]] | None  # a tensor's dtype, and its shape after the first axis


class Mismatch(Exception):
    """A kernel's result is not the reference's."""


class CheckProblem:
    """Draws the inputs of a self-check from a private generator, so they are the same on every device.

    Args:
        device: where the kernel runs.
        forms: the dtype and trailing shape of each of the kernel's inputs, or None for an absent one.
        backward: whether gradients are compared too.
    """

    queries, history = 70, 230

    def __init__(self, device: torch.device, forms: Sequence[Form], backward: bool) -> None:
        self.device, self.backward = device, backward
        self.forms: Sequence[Any] = forms
        self.generator = torch.Generator().manual_seed(0)

    def dtype(self, place: int) -> torch.dtype:
        """The dtype of input number `place`."""
        return self.forms[place][0]

    def shape(self, place: int) -> tuple[int, ...]:
        """The shape of input number `place` after its first axis."""
        return self.forms[place][1]

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Standard normal numbers, on the CPU."""
        return torch.randn(shape, generator=self.generator, dtype=torch.float32).to(dtype)

    def draw(self, *lengths: int) -> list[Any]:
        """A random tensor for each input, or None for an absent one. `lengths` are their first axes."""
        pairs = zip(self.forms, lengths, strict=True)
        return [form and self.normal(length, *form[1], dtype=form[0]) for form, length in pairs]

    def spans(self, device: torch.device | str = "cpu") -> Spans:
        """Awkward spans: the end of a long history, padding, a new student, then the very first rows."""
        stop = torch.cat([torch.arange(170, 201), torch.zeros(4), torch.arange(200, 231), torch.arange(2, 6)])
        start = torch.tensor([60] * 31 + [0] * 4 + [200] * 31 + [0] * 4)
        start, stop = start.to(device, torch.int32), stop.to(device, torch.int32)
        return Spans(start, stop, stop, self.history)

    def compare(
        self,
        fused: Callable[..., Tensor],
        exact: Callable[..., Tensor],
        inputs: Sequence[Tensor | None],
        *dtypes: torch.dtype,
    ) -> None:
        """Run `fused` on the device and `exact` in float64 on the CPU, with every gradient if asked.

        The tolerance is that of the coarsest of the inputs' dtypes and `dtypes`.
        """
        tolerance = max(TOLERANCE[dtype] for dtype in (*dtypes, *(t.dtype for t in inputs if t is not None)))
        ours = [
            t if t is None else t.to(self.device, copy=True).requires_grad_(self.backward) for t in inputs
        ]
        theirs = [t if t is None else t.double().requires_grad_(self.backward) for t in inputs]
        got, want = fused(*ours), exact(*theirs)
        require_close("the output", got, want, tolerance)
        if self.backward:
            upstream = self.normal(*want.shape, dtype=got.dtype)
            got.backward(upstream.to(self.device))
            want.backward(upstream.double())
            floor = FAINT * upstream.numel() ** 0.5
            for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                if a is not None and b is not None and b.grad is not None:
                    require_close(f"the gradient of input {place}", a.grad, b.grad, tolerance, floor)


def require_close(what: str, got: Tensor | None, want: Tensor, tolerance: float, floor: float = 0) -> None:
    """Raise `Mismatch` if the error is above `tolerance`, relative to the norm of `want` or to `floor`."""
    if got is None:
        raise Mismatch(f"{what} is missing")
    want = want.detach()
    scale = max(float(want.norm()), floor)
    error = float((got.detach().cpu().double() - want).norm()) / scale
    if not error <= tolerance:
        raise Mismatch(f"{what} has a relative error of {error:.1e}")
