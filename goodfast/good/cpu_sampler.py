"""DDIM sampling on a CPU. A few students at a time go through every step, so that they stay in the cache."""

import torch
from torch import Tensor

from goodfast.good.denoiser import Conditioning, Weights
from goodfast.ops.cpu.dense import RepeatedLinear, gelu
from goodfast.ops.cpu.repeated_attention import RepeatedAttention, in_rectangles

QUERIES_A_THREAD = 1600  # that go through the steps together
NARROWEST_BFLOAT16_HEAD = 32  # a narrower head does not fill a vector register, and is faster in float32


def sample_on_cpu(w: Weights, given: Conditioning, x: Tensor, table: Tensor) -> Tensor:
    """The last x̂⁰ of the steps in `table`, from x [queries, d]. It computes what `sampler.loop` does.

    The weights must be float32. Under bfloat16 autocast the matrix products run in bfloat16. If an
    attention score overflows, as `RepeatedAttention` describes, that query's result is not finite.
    """
    in_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    w = Weights(*(t.bfloat16() for t in w)) if in_bfloat16 else w
    wide_heads = given.keys.shape[-1] >= NARROWEST_BFLOAT16_HEAD
    dtype = torch.bfloat16 if in_bfloat16 and wide_heads else torch.float32
    result = torch.empty(x.shape, dtype=torch.float32)
    with torch.autocast("cpu", enabled=False):
        for group in in_rectangles(given.spans, QUERIES_A_THREAD * torch.get_num_threads()):
            attend = RepeatedAttention(group, given.keys, given.values, given.own, dtype)
            modulation = _contiguous_vectors(given.modulation, attend.queries)
            start = x.index_select(0, attend.queries).float()
            sampled = _every_step(w, modulation, attend, start, table)
            # A query that stands at several places gets the same result at each.
            result.index_copy_(0, attend.queries[: attend.filled], sampled[: attend.filled])
    return result


def _contiguous_vectors(modulation: Tensor, queries: Tensor) -> Tensor:
    """These queries' γ and β as [blocks, 4, queries, d], in one gather."""
    vectors = modulation.shape[1:3]
    rows = queries * vectors.numel() + torch.arange(vectors.numel())[:, None]
    return modulation.flatten(0, 2).index_select(0, rows.flatten()).float().unflatten(0, (*vectors, -1))


def _every_step(
    w: Weights, modulation: Tensor, attend: RepeatedAttention, x: Tensor, table: Tensor
) -> Tensor:
    def linear(weight: Tensor, bias: Tensor) -> RepeatedLinear:
        return RepeatedLinear(weight, bias, len(x))

    first, last = linear(w.in_weight, w.in_bias), linear(w.out_weight, w.out_bias)
    blocks = [
        (vectors.unbind(), list(map(linear, layers[::2], layers[1::2])))
        for vectors, *layers in zip(modulation, *w[2:-2], strict=True)
    ]
    for time, (of_x, of_clean) in zip(table[:, :-2], table[:, -2:].tolist(), strict=True):
        y = first(gelu(x)).float().add_(time)
        for n, ((gamma_a, beta_a, gamma_m, beta_m), (query, mix, up, down)) in enumerate(blocks):
            mix.add_to(y, attend(n, query(_adaln(y, gamma_a, beta_a))))
            down.add_to(y, up.then_gelu(_adaln(y, gamma_m, beta_m)))
        x.mul_(of_x).add_(last(gelu(y)), alpha=of_clean)
    return x


def _adaln(y: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    # A group norm with one group is a layer norm, and on narrow rows torch's is twice as fast.
    return torch.addcmul(beta, gamma, torch.group_norm(y, 1))
