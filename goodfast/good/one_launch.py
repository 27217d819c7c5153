"""The whole reverse loop as one kernel launch."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from goodfast.errors import BackendError
from goodfast.good.denoiser import Conditioning, Denoiser, Weights, ddim_step
from goodfast.good.schedule import ddim_table
from goodfast.ops.backend import accepts, why_not_fused, why_not_kernel
from goodfast.ops.check_problem import FAILED, TOLERANCE, CheckProblem, Mismatch, require_close

if TYPE_CHECKING:
    from goodfast.kernels.sampler_layout import Layout, Tiling

CHECK_STEPS = 2
CHECK_OVERFLOWS = 3  # queries of the problem whose x is too large for float16


def why_not(w: Weights, given: Conditioning, backend: str = "auto") -> str | None:
    """The reason that this sampler cannot serve the call, if there is one.

    A kernel that needs more shared memory than the card has is a reason. So is one that gives a wrong
    result, but under "fused" that raises.
    """
    if reason := why_not_fused(given.keys.device):
        return reason
    from goodfast.kernels.sampler_layout import why_too_wide

    layout, tiling = _plan(given)
    tensors, strict = (*w, *_tensors(given)), backend == "fused"
    reason = why_too_wide(layout) or why_not_kernel(check_sampler, tensors, layout, tiling, warn=not strict)
    if strict and reason and FAILED in reason:
        raise BackendError(f"backend='fused' cannot be used: {reason}.")
    return reason


def sample_in_one_launch(w: Weights, given: Conditioning, x: Tensor, table: Tensor) -> Tensor:
    """Run the table's steps from x, for a call that `why_not` accepts. Padding comes back as zeros."""
    from goodfast.kernels import sampler

    return sampler.launch_sampler(
        *_plan(given), w, _tensors(given), given.spans.start, given.spans.stop, x, table
    )


def check_default_sampler(device: torch.device) -> None:
    """Run the self-check of each tiling at the default model's sizes. Raises BackendError if one fails."""
    from goodfast.kernels.sampler_layout import Layout, choose_tiling

    layout = Layout(width=64, heads=4, head_width=16, blocks=4)
    d, blocks = layout.width, layout.blocks
    keys = torch.empty(1, blocks, layout.heads, layout.head_width, device=device)
    weights = [w.detach().to(device) for w in Denoiser(d, d, layout.heads, blocks, False).weights]
    tensors = *weights, keys.new_empty(1, blocks, 4, d), keys, keys, None, None
    for queries in (1, 2**20):
        accepts("fused", check_sampler, tensors, layout, choose_tiling(layout, queries, device))


def _plan(given: Conditioning) -> tuple["Layout", "Tiling"]:
    from goodfast.kernels.sampler_layout import Layout, choose_tiling

    queries, blocks, _, width = given.modulation.shape
    layout = Layout(width, *given.keys.shape[2:], blocks)
    return layout, choose_tiling(layout, queries, given.keys.device)


def _tensors(given: Conditioning) -> tuple[Tensor | None, ...]:
    return given.modulation, given.keys, given.values, *(given.own or (None, None))


def check_sampler(problem: CheckProblem, layout: "Layout", tiling: "Tiling") -> None:
    """Compare the kernel with the reference on `problem`. Raises Mismatch if they differ."""
    d, queries, history = layout.width, problem.queries, problem.history
    drawn = problem.draw(d, d, *[layout.blocks] * 8, d, d, queries, history, history, queries, queries)
    count = len(Weights._fields)
    weights, tensors = [t * t.shape[-1] ** -0.5 for t in drawn[:count]], drawn[count:]
    x = problem.normal(queries, d)
    x[:CHECK_OVERFLOWS] = x[:CHECK_OVERFLOWS].abs() * 1e6
    table = ddim_table(CHECK_STEPS, d, torch.device("cpu"), torch.float64)

    got = _sample_copies(problem, layout, tiling, weights, tensors, x, table)

    modulation, keys, values, *own = (t.double() for t in tensors if t is not None)
    given = Conditioning(modulation, keys, values, problem.spans(), (own[0], own[1]) if own else None)
    want = x.double()
    for row in table:
        want = ddim_step(Weights(*(w.double() for w in weights)), given, want, row, "reference")
    if not own:
        want[given.spans.stop == given.spans.start] = 0
    n = CHECK_OVERFLOWS
    require_close("the sample", got[n:], want[n:], TOLERANCE[torch.float16])
    require_close("a sample that overflows float16", got[:n], want[:n], TOLERANCE[torch.bfloat16])


def _sample_copies(
    problem: CheckProblem,
    layout: "Layout",
    tiling: "Tiling",
    weights: list[Tensor],
    tensors: list[Any],
    x: Tensor,
    table: Tensor,
) -> Tensor:
    """Run more copies of the problem than the card holds at once, and return their common result.

    A race may show only on a full card, and only there do programs hand their tiles on to one another.
    Each copy fills whole tiles, so all of them do the same arithmetic and must agree to the last bit.
    """
    from goodfast.kernels import sampler
    from goodfast.kernels.sampler_layout import programs_at_once

    device, tiles = problem.device, -(-problem.queries // tiling.queries)
    copies = programs_at_once(tiling, device) // tiles + 1
    query = (torch.arange(tiles * tiling.queries, device=device) % problem.queries).repeat(copies)
    modulation, keys, values = (t.to(device) for t in tensors[:3])
    own = [t if t is None else t.to(device)[query] for t in tensors[3:]]
    conditioning = modulation[query], keys, values, *own
    spans, weights = problem.spans(device)[query], [w.to(device) for w in weights]
    results = sampler.launch_sampler(
        layout, tiling, weights, conditioning, spans.start, spans.stop, x.to(device)[query], table.to(device)
    )
    bits = results.view(torch.int32).unflatten(0, (copies, -1))
    if not (bits == bits[0]).all():
        raise Mismatch("copies of one problem gave different results")
    return results[: problem.queries].cpu()
