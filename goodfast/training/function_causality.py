"""Checks a plain function for leaks, by changing an example batch and watching the function's result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from goodfast.errors import ArgumentError, TrainingError
from goodfast.good.padded import as_mask
from goodfast.hardware import seeded
from goodfast.leaks import LATER_ANSWERS, OWN_ANSWER, Causality, Hidden, Leak, Probe

LATER_INPUTS = Hidden("later inputs", "inputs", own=False, later=True)


def check_function(
    function: Callable[..., Any], example: Sequence[Any], answers: int | None, mask: Tensor | None
) -> Causality:
    """Probe `function(*example)`. `check_causality` describes the arguments."""
    name = getattr(function, "__name__", type(function).__name__)
    layers = list(function.modules()) if isinstance(function, nn.Module) else []
    was_training = [layer.training for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        place = _place_of_answers(example, answers)
        return Causality(name, tuple(_ProbedFunction(function, example, place, mask).leaks()))
    finally:
        for layer, training in zip(layers, was_training, strict=True):
            layer.training = training


def _could_be_answers(x: Any) -> bool:
    """Whether x is [B, L] and holds both 0 and 1, and nothing else but a negative value for padding."""
    if not (isinstance(x, Tensor) and x.ndim == 2):
        return False
    return bool((x == 0).any() and (x == 1).any() and ((x == 0) | (x == 1) | (x < 0)).all())


def _place_of_answers(example: Sequence[Any], named: int | None) -> int:
    places = [place for place, x in enumerate(example) if _could_be_answers(x)]
    if named is None and len(places) > 1:
        raise ArgumentError(
            f"The example's arguments {places} all hold 0 and 1. Say which are the answers, as in "
            f"answers={places[0]}."
        )
    if not places or named not in (None, *places):
        which = "One argument" if named is None else f"Argument {named}, counted from 0,"
        raise ArgumentError(
            f"{which} of the example must be the answers: a tensor [B, L] that holds both 0 and 1. If the "
            "model takes codes that combine a question and its answer, combine them inside the function."
        )
    return places[0] if named is None else named


class _ProbedFunction:
    """Runs the function on changed copies of the example. Each student is tested at a different step."""

    def __init__(
        self, function: Callable[..., Any], example: Sequence[Any], answers: int, mask: Tensor | None
    ):
        self._function, self._example, self._answers = function, example, answers
        given = example[answers]
        self._real = as_mask(mask, tuple(given.shape), given.device) & (given >= 0)
        # Question codes, times and the like. Masks and lengths are left alone.
        self._inputs = [
            place
            for place, x in enumerate(example)
            if isinstance(x, Tensor) and x.shape[:2] == given.shape and not _could_be_answers(x)
        ]
        self._before = self._run(example)
        if not self._real.any() or not self._before[self._real].isfinite().all():
            raise TrainingError(
                "The function must give finite states on the example's real steps. A softmax over a row in "
                "which every key is masked, as at the first step of strict attention, gives NaN."
            )

    def leaks(self) -> list[Leak]:
        student, step = self._real.nonzero().T.cpu().numpy()
        probe = Probe(self._influence, student, step, [tested[student] for tested in self._steps_to_test()])
        return probe.leaks([OWN_ANSWER, LATER_ANSWERS, LATER_INPUTS], "earlier calls of the function")

    def _steps_to_test(self) -> list[np.ndarray]:
        """For each pass, the step under test for each student. Together they cover all steps."""
        real = self._real.cpu()
        # Where there is a choice, a step is tested on a student who has later steps to change.
        has_later = real & (real.cumsum(1) < real.sum(1, keepdim=True))
        real = torch.where(has_later.any(0), has_later, real)
        untested, passes = real.any(0), []
        while untested.any():
            steps = np.full(len(real), real.shape[1])
            for student, has_step in enumerate(real):
                if len(open_steps := (untested & has_step).nonzero()):
                    steps[student] = int(open_steps[0])
                    untested[open_steps[0]] = False
            passes.append(steps)
        return passes

    def _influence(self, changes: Mapping[str, np.ndarray], watched: np.ndarray) -> np.ndarray:
        arguments, real = list(self._example), self._real
        for kind, rows in changes.items():
            where = real.masked_scatter(real, torch.as_tensor(rows, device=real.device))
            for place in [self._answers] if kind == "answers" else self._inputs:
                arguments[place] = self._changed(place, where)
        moved = (self._run(arguments) - self._before)[real].abs().amax(1)
        return (moved / (self._before[real].abs().max() + 1e-30)).cpu().numpy()[watched]

    def _changed(self, place: int, where: Tensor) -> Tensor:
        """Answers are flipped. Any other input takes values from other steps, which must be valid."""
        x = self._example[place].detach().clone()
        if place == self._answers:
            x[where] = (x[where] == 0).to(x.dtype)
        else:
            values, generator = x[self._real], torch.Generator().manual_seed(0)
            x[where] = values[torch.randint(len(values), (int(where.sum()),), generator=generator)]
        return x

    def _run(self, arguments: Sequence[Any]) -> Tensor:
        """The states as [B, L, width]. Every run has the same seed, so that dropout moves nothing."""
        with seeded(0, self._real.device), torch.no_grad():
            result = self._function(*arguments)
        state = result[0] if isinstance(result, tuple | list) and result else result
        if not isinstance(state, Tensor) or state.shape[:2] != self._real.shape:
            got = f"shape {list(state.shape)}" if isinstance(state, Tensor) else type(state).__name__
            raise ArgumentError(
                f"The function must return states or logits of shape [B, L, ...], with B, L = "
                f"{tuple(self._real.shape)} as in the answers. It returned {got}."
            )
        return state.reshape(*self._real.shape, -1).to(self._real.device, torch.float32, copy=True)
