"""The choices about how a model runs, as opposed to what it has learned."""

from dataclasses import dataclass
from numbers import Integral

from goodfast.errors import ArgumentError

BACKENDS = ("auto", "reference", "fused")
SAMPLERS = ("auto", "kernel", "graph")
PRECISIONS = ("auto", "bfloat16", "float32")
LEVELS = 1000  # of GOOD's noise schedule, and so the most DDIM steps


@dataclass(frozen=True)
class RunConfig:
    """How a model computes its predictions. A model keeps the one that it was made with.

    Attributes:
        backend: "auto", "reference" or "fused".
        sampler: "auto", "kernel" or "graph".
        sampling_steps: GOOD's DDIM steps. A model without GOOD ignores it.
    """

    backend: str = "auto"
    sampler: str = "auto"
    sampling_steps: int = 50


def check_steps(name: str, steps: object) -> None:
    """Refuse, by `name`, a number of DDIM steps that the schedule cannot take."""
    if not isinstance(steps, Integral) or not 1 <= int(steps) <= LEVELS:
        raise ArgumentError(f"{name} must be a whole number from 1 to {LEVELS}, not {steps!r}.")
