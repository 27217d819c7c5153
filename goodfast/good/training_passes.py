"""The passes of the denoiser that a training step makes. The costly ones take a share of the students."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.good import schedule
from goodfast.good.subset import Queries, Subset
from goodfast.ops import draws
from goodfast.ops.cpu import eager_cpu

if TYPE_CHECKING:
    from goodfast.good.module import GOOD

ROLLOUT_STEPS = 5  # the DDIM steps of the students who get more than one
FEWEST_STUDENTS = 4  # on average, in each costly pass


def costly_share(training_share: float, students: int) -> float:
    """`training_share`, or more for a batch so small that the denoiser would seldom be trained."""
    return min(max(training_share, FEWEST_STUDENTS / students), 0.5)


def samples_and_loss(
    good: "GOOD", state: Tensor, history: History, target: Tensor, share: Tensor, wanted: Tensor | None
) -> tuple[Tensor, Tensor]:
    """What the head trains on for each wanted token, and the generation loss. See `GOOD.forward_packed`.

    Most students get one DDIM step. For a random `training_share` of them that step carries a gradient, and
    as many get a run of several steps instead, so that the head works at any step count. Unless the loss is
    joint, it is estimated from as many again.
    """
    device, students, tokens = state.device, len(history.first), history.tokens
    part = costly_share(good.training_share, students)
    for_head, for_loss = draws.uniform(2, students, device=device)
    with_gradient, rolled_out = for_head < part, for_head >= 1 - part
    starts = good.starts[draws.integers(len(good.starts), students, device=device)[history.window]]
    needed = history.real if wanted is None else torch.zeros_like(history.real).index_fill(0, wanted, True)

    # The last row takes the results that the head must not see.
    generated = starts.new_zeros(tokens + 1, good.d_model)

    def keep(queries: Queries, results: Tensor, where: Tensor) -> None:
        generated.index_copy_(0, torch.where(where, queries.tokens, tokens), results)

    def sample_some(chosen: Tensor, share: float, steps: int) -> None:
        subset = Subset(history, chosen[None], [share])
        queries = subset.narrow(good.condition(subset.of(state), subset.history), needed)
        keep(queries, good.sample_packed(queries.given, starts[queries.tokens], steps), queries.real)

    with torch.no_grad():
        if eager_cpu(state):
            sample_some(~(with_gradient | rolled_out), 1, 1)
        else:  # a subset of fixed size may leave tokens out, so every student takes the single step first
            generated[:tokens] = good.sample_packed(good.condition(state, history), starts, 1)
        sample_some(rolled_out, part, ROLLOUT_STEPS)

    # The two passes with a gradient run as one, in which a student who is in both stands twice.
    loss_part = 1.0 if good.joint else part
    for_loss = torch.where(history.window_sums(share) > 0, for_loss, 1)
    rebuilt = (for_loss < loss_part) | (for_loss == for_loss.min())  # at least one, however small the batch
    subset = Subset(history, torch.stack([with_gradient, rebuilt]), [part, loss_part])
    states = subset.of(state)
    if not good.joint:
        states = torch.where(subset.choice[:, None] == 0, states, states.detach())
    queries = subset.narrow(good.condition(states, subset.history), needed | (share > 0))
    is_step, clean = queries.choice == 0, target[queries.tokens]
    levels = good.noise_levels(history.window[queries.tokens], students)
    x = torch.where(is_step[:, None], starts[queries.tokens], schedule.add_noise(clean, levels))
    results = good.denoise(queries.given, x, torch.where(is_step, schedule.LEVELS - 1, levels))
    keep(queries, results, queries.real & is_step)

    sampled_share = share[queries.tokens] * (queries.real & ~is_step)
    scale = share.sum() / sampled_share.sum().clamp(min=torch.finfo(share.dtype).tiny)
    samples = generated[:tokens] if wanted is None else generated.index_select(0, wanted)
    return samples, scale * squared_error(results, clean, sampled_share)


def squared_error(rebuilt: Tensor, clean: Tensor, share: Tensor) -> Tensor:
    """Equation 26, in which each token counts by its `share`."""
    return ((rebuilt - clean).square().mean(1) * share).sum()
