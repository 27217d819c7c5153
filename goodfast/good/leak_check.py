"""Finds the commonest mistake in a loop of one's own: a state that already holds the answer to predict."""

import logging

import torch
from torch import Tensor

from goodfast.errors import LeakError

logger = logging.getLogger("goodfast")
ROUNDING = 1e-4  # a gradient below this share of the largest one is taken to be rounding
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
    generator, step = torch.Generator().manual_seed(0), torch.arange(mask.shape[1], device=mask.device)
    own_steps: list[int] = []
    # Each student is probed at their first real step, at their last, and at two random ones.
    random_orders = 1 + torch.rand(2, *mask.shape, generator=generator).to(mask.device)
    for order in (len(step) - step, 1 + step, *random_orders):
        probed = (order * mask).argmax(1, keepdim=True)
        direction = torch.randn(state.shape, generator=generator).to(state)
        direction *= (mask & (step == probed))[..., None]
        (gradient,) = torch.autograd.grad(state, target, direction, retain_graph=True, allow_unused=True)
        if gradient is None:
            logger.info("GOOD cannot check the state for leaks: it was not computed from this target tensor.")
            return
        size = gradient.float().abs().amax(2).nan_to_num(nan=0, posinf=0) * mask
        reached = size > ROUNDING * size.max()
        if (later := reached & (step > probed)).any():
            student, later_step = later.nonzero()[0].tolist()
            raise _error(
                f"state[:, {int(probed[student])}] depends on the later target[:, {later_step}]",
                "Give attention a causal mask that hides the current and later answers, and use no "
                "bidirectional layer or statistic of the batch",
            )
        own_steps += (reached & (step == probed)).nonzero()[:, 1].tolist()
    # This comes last, because a shift would not mend a state that also depends on later targets.
    if own_steps:
        first = min(own_steps)
        raise _error(
            f"state[:, {first}] depends on target[:, {first}], which holds the answer at that step",
            "Shift the history by one step: torch.nn.functional.pad(h, (0, 0, 1, -1))",
        )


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
