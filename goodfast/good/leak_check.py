"""Finds the commonest mistake in a loop of one's own: a state that already holds the answer to predict."""

import logging
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from goodfast.errors import LeakError
from goodfast.leaks import LATER_ANSWERS, OWN_ANSWER, Probe

logger = logging.getLogger("goodfast")
# A backward pass through these cannot be repeated: compiled code, and reentrant checkpointing.
RUN_ONCE = {"CompiledFunctionBackward", "CheckpointFunctionBackward"}


def refuse_leaky_state(state: Tensor, target: Tensor, mask: Tensor) -> None:
    """Raise `LeakError` if a state depends on the target at its own step or at a later one.

    It follows gradients from `state` [B, L, d_state] back to `target` [B, L, d_model], so it sees only what
    autograd connects. It accumulates no gradient and draws none of torch's random numbers.
    """
    if not (state.requires_grad and target.requires_grad and _can_run_backward_again(state, target)):
        logger.info(
            "GOOD cannot check the state for leaks through its gradient. Use goodfast.check_causality."
        )
        return
    student, step = mask.nonzero().T.cpu().numpy()
    # Each student is probed at their first real step, at their last, and at two random ones.
    places = np.arange(mask.shape[1])
    orders = len(places) - places, 1 + places, *(1 + np.random.default_rng(0).random((2, *mask.shape)))
    passes = [(order * mask.cpu().numpy()).argmax(1)[student] for order in orders]
    gradients = _Gradients(state, target, mask)
    probe = Probe(gradients.influence, student, step, passes, watches_earlier=False)
    # Later targets come first, because a shift would not mend a state that also depends on those.
    leaks = probe.leaks_within_students([LATER_ANSWERS, OWN_ANSWER])
    if not gradients.connected:
        logger.info("GOOD cannot check the state for leaks: it was not computed from this target tensor.")
    elif leaks and leaks[0].source == LATER_ANSWERS.source:
        raise _error(
            f"state[:, {leaks[0].step}] depends on the later targets",
            "Give attention a causal mask that hides the current and later answers, and use no "
            "bidirectional layer or statistic of the batch",
        )
    elif leaks:
        first = leaks[0].step
        raise _error(
            f"state[:, {first}] depends on target[:, {first}], which holds the answer at that step",
            "Shift the history by one step: torch.nn.functional.pad(h, (0, 0, 1, -1))",
        )


class _Gradients:
    """Measures how much the targets of some rows bear on each student's one watched state."""

    def __init__(self, state: Tensor, target: Tensor, mask: Tensor) -> None:
        self._state, self._target, self._mask = state, target, mask
        self._direction = torch.randn(state.shape, generator=torch.Generator().manual_seed(0)).to(state)
        self.connected = True

    def influence(self, changes: Mapping[str, np.ndarray], watched: np.ndarray) -> np.ndarray:
        mask = self._mask
        changed, probed = (
            mask.masked_scatter(mask, torch.as_tensor(rows, device=mask.device))
            for rows in (changes["answers"], watched)
        )
        direction = self._direction * probed[..., None]
        (gradient,) = torch.autograd.grad(
            self._state, self._target, direction, retain_graph=True, allow_unused=True
        )
        if gradient is None:
            self.connected = False
            return np.zeros(np.count_nonzero(watched))
        size = gradient.float().abs().amax(2).nan_to_num(nan=0, posinf=0) * mask
        return ((size * changed).amax(1) / (size.max() + 1e-30))[probed.any(1)].cpu().numpy()


def _error(finding: str, fix: str) -> LeakError:
    return LeakError(
        f"{finding}, so the model would learn to read the answer that it should predict. {fix}. "
        "If the state reads only a part of the target that holds no answer, pass GOOD(check_leaks=False)."
    )


def _can_run_backward_again(state: Tensor, target: Tensor) -> bool:
    seen, waiting = {None, target.grad_fn}, [state.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if node.name() in RUN_ONCE:
                return False
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return True
