"""The denoiser G of Equations 14 to 23, and the conditioning that it reads."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.history import History
from goodfast.ops import basic
from goodfast.ops.adaln import adaln
from goodfast.ops.attention import cross_attention
from goodfast.ops.temporal_conv import temporal_conv
from goodfast.reference.spans import Spans

CONV_TAPS = 3


class Weights(NamedTuple):
    """The parameters of G. Matrices are [out, in]. Those of the blocks are stacked along a first axis."""

    in_weight: Tensor  # [d, d]
    in_bias: Tensor
    query_weight: Tensor  # [blocks, heads * head width, d]
    query_bias: Tensor
    mix_weight: Tensor  # [blocks, d, heads * head width]
    mix_bias: Tensor
    up_weight: Tensor  # [blocks, 4d, d]
    up_bias: Tensor
    down_weight: Tensor  # [blocks, d, 4d]
    down_bias: Tensor
    out_weight: Tensor  # [d, d]
    out_bias: Tensor


class Conditioning(NamedTuple):
    """All that the denoiser takes from the knowledge states. It is the same at every step."""

    modulation: Tensor  # [queries, blocks, 4, d]: γ and β for the attention, then for the MLP
    keys: Tensor  # [history rows, blocks, heads, head width]
    values: Tensor
    spans: Spans
    own: tuple[Tensor, Tensor] | None  # the queries' own keys and values, unless the spans reach them

    def select(self, queries: Tensor | slice) -> "Conditioning":
        """The conditioning of these queries only. The history's keys and values stay whole."""

        def rows(x: Tensor) -> Tensor:
            # Indexing with a tensor would copy one number at a time.
            return x[queries] if isinstance(queries, slice) else x.index_select(0, queries)

        own = None if self.own is None else (rows(self.own[0]), rows(self.own[1]))
        return Conditioning(rows(self.modulation), self.keys, self.values, self.spans[queries], own)


def denoise(
    w: Weights, given: Conditioning, x: Tensor, time: Tensor, backend: str, rate: float = 0
) -> Tensor:
    """x̂⁰ = G(x, t), for x [queries, d] and t's embedding `time`. `rate` is the MLP's dropout."""
    blocks, heads = given.keys.shape[1:3]
    linear, gelu = partial(basic.linear, backend=backend), partial(basic.gelu, backend=backend)
    # Unbinding once, instead of indexing, gives each stacked tensor a single gradient.
    query_w, query_b, mix_w, mix_b, up_w, up_b, down_w, down_b = (t.unbind() for t in w[2:-2])
    modulation, keys, values = (
        t.unbind(1) for t in (given.modulation.flatten(1, 2), given.keys, given.values)
    )
    y = linear(gelu(x), w.in_weight, w.in_bias) + time
    for n in range(blocks):
        gamma_a, beta_a, gamma_m, beta_m = modulation[4 * n : 4 * n + 4]
        own = None if given.own is None else (given.own[0][:, n], given.own[1][:, n])
        q = linear(adaln(y, gamma_a, beta_a, backend=backend), query_w[n], query_b[n])
        seen = cross_attention(
            q.unflatten(1, (heads, -1)), keys[n], values[n], given.spans, own, backend=backend
        )
        y = y + linear(seen.flatten(1), mix_w[n], mix_b[n])
        inner = basic.linear_gelu(
            adaln(y, gamma_m, beta_m, backend=backend), up_w[n], up_b[n], backend=backend
        )
        y = y + linear(basic.dropout(inner, rate, backend=backend), down_w[n], down_b[n])
    return linear(gelu(y), w.out_weight, w.out_bias)


def ddim_step(w: Weights, given: Conditioning, x: Tensor, row: Tensor, backend: str) -> Tensor:
    """One reverse step, from one row of `schedule.ddim_table`."""
    dtype = w.in_weight.dtype  # x stays in the table's precision, whatever the weights'
    clean = denoise(w, given, x.to(dtype), row[:-2].to(dtype), backend)
    return torch.addcmul(row[-2] * x.to(row.dtype), row[-1], clean)


class Denoiser(nn.Module):
    """The parameters of the conditioning and of G.

    Args:
        d, d_state: the widths of the generated embedding and of a knowledge state.
        heads, blocks: the size of G.
        convolve: whether the conditioning has its causal convolution.
    """

    def __init__(self, d: int, d_state: int, heads: int, blocks: int, convolve: bool) -> None:
        super().__init__()
        self.blocks, self.heads = blocks, heads
        inner = heads * -(-d // heads)
        self.project = nn.Linear(d_state, d)
        self.conv = nn.Linear(CONV_TAPS * d, d) if convolve else None
        self.modulate = nn.Linear(d, blocks * 4 * d)
        self.key_value = nn.Linear(d, 2 * blocks * inner)
        stacked = [(blocks, inner, d), (blocks, d, inner), (blocks, 4 * d, d), (blocks, d, 4 * d)]
        names = iter(Weights._fields)
        for shape in [(d, d), *stacked, (d, d)]:
            bound = shape[-1] ** -0.5  # as nn.Linear starts
            for size in (shape, shape[:-1]):
                self.register_parameter(next(names), nn.Parameter(torch.empty(size).uniform_(-bound, bound)))

    @property
    def weights(self) -> Weights:
        """G's parameters, as `denoise` and the samplers take them."""
        return Weights(*(getattr(self, name) for name in Weights._fields))

    def condition(self, state: Tensor, history: History, backend: str) -> Conditioning:
        """Equations 15 to 18 on the states [tokens, d_state], and every block's keys and values."""
        linear = partial(basic.linear, backend=backend)
        c = linear(basic.gelu(state, backend=backend), self.project.weight, self.project.bias)
        if self.conv is not None:
            (earlier,) = history.rows((self, "conv"), c)
            c = temporal_conv(c, earlier, self.conv.weight, self.conv.bias, history.spans, backend=backend)
        bias = self.modulate.bias.view(self.blocks, 2, 2, -1)
        bias = torch.stack([bias[:, :, 0] + 1, bias[:, :, 1]], 2)  # γ is an offset from 1
        modulation = linear(F.silu(c), self.modulate.weight, bias.flatten()).unflatten(
            1, (self.blocks, 4, -1)
        )
        key_value = linear(c, self.key_value.weight, self.key_value.bias)
        k, v = key_value.unflatten(1, (2, self.blocks, self.heads, -1)).unbind(1)
        keys, values = history.rows((self, "attention"), k, v)
        return Conditioning(modulation, keys, values, *history.inclusive(k, v))
