"""goodfast's mathematics in everyday PyTorch, on right-padded [students, length, ...] tensors."""

import math

import torch
import torch.nn.functional as F

from goodfast.reference.attention import DECAY_FLOOR


def gelu(x):
    return F.gelu(x, approximate="tanh")


def adaln(x, gamma, beta):
    return gamma * F.layer_norm(x, x.shape[-1:]) + beta


def temporal_conv(x, weight, bias):
    taps = [F.pad(x, (0, 0, back, 0))[:, : x.shape[1]] for back in range(weight.shape[1] // x.shape[2])]
    return x + gelu(F.linear(torch.cat(taps, 2), weight, bias))


def cross_attention(q, k, v):
    """All are [students, length, heads, width]. Padding comes last, so the causal mask hides it too."""
    seen = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)), is_causal=True)
    return seen.transpose(1, 2)


def monotonic_attention(q, k, v, decay, gap=0):
    """SDPA cannot express it: the weights pass through two softmaxes. Query i is `gap` steps after key i."""
    place = torch.arange(q.shape[1], device=q.device)
    behind = place[:, None] - place
    scores = torch.einsum("bqhe,bkhe->bhqk", q, k) / math.sqrt(q.shape[-1])
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    pi = scores.detach().masked_fill(behind < 0, -math.inf).softmax(-1)
    more_recent = F.pad(pi.flip(-1).cumsum(-1), (1, -1)).flip(-1)
    distance = (more_recent * (behind + gap).clamp(min=0)).sqrt()
    fade = torch.exp(-decay[:, None, None] * distance).clamp(min=DECAY_FLOOR)
    weights = (scores * fade).masked_fill(behind < 0, -math.inf).softmax(-1)
    return torch.einsum("bhqk,bkhe->bqhe", weights.to(v.dtype), v)


def condition(model, state):
    """For each block of the `Denoiser`: γ and β twice, keys and values, each contiguous."""
    c = model.project(gelu(state.to(model.in_weight.dtype)))
    c = temporal_conv(c, model.conv.weight, model.conv.bias)
    modulation = model.modulate(F.silu(c)).unflatten(2, (model.blocks, 4, -1))
    key_value = model.key_value(c).unflatten(2, (2, model.blocks, model.heads, -1))
    blocks = []
    for n in range(model.blocks):
        gamma_a, beta_a, gamma_m, beta_m = modulation[:, :, n].unbind(2)
        parts = gamma_a + 1, beta_a, gamma_m + 1, beta_m, *key_value[:, :, :, n].unbind(2)
        blocks.append([part.contiguous() for part in parts])
    return blocks


def denoise(w, blocks, x, time, dropout=0.0):
    """x stays in its own precision; the denoiser runs in that of the weights."""
    dtype = w.in_weight.dtype
    y = F.linear(gelu(x.to(dtype)), w.in_weight, w.in_bias) + time.to(dtype)
    for n, (gamma_a, beta_a, gamma_m, beta_m, k, v) in enumerate(blocks):
        q = F.linear(adaln(y, gamma_a, beta_a), w.query_weight[n], w.query_bias[n])
        y = y + F.linear(cross_attention(q.view_as(k), k, v).flatten(2), w.mix_weight[n], w.mix_bias[n])
        inner = gelu(F.linear(adaln(y, gamma_m, beta_m), w.up_weight[n], w.up_bias[n]))
        y = y + F.linear(F.dropout(inner, dropout), w.down_weight[n], w.down_bias[n])
    return F.linear(gelu(y), w.out_weight, w.out_bias).to(x.dtype)


def step(w, blocks, x, row):
    """One DDIM step."""
    return row[-2] * x + row[-1] * denoise(w, blocks, x, row[:-2])


def sample_padded(model, state, rows, condition=condition, step=step):
    """The conditioning once, then a step for each row of the table, from x = 0."""
    blocks = condition(model, state)
    x = rows[0].new_zeros(blocks[0][0].shape)
    for row in rows:
        x = step(model.weights, blocks, x, row)
    return x
