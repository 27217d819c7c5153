"""The causal convolution over a student's knowledge states."""

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.reference.dense import gelu
from goodfast.reference.spans import Spans


def temporal_conv(x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, spans: Spans) -> Tensor:
    """Equation 16: x_t + GELU(W [x_t; x_{t-1}; x_{t-2}; ...] + b).

    x is [queries, d], history [rows, d] and weight [d, taps * d].
    """
    taps = weight.shape[1] // x.shape[1]
    return x + gelu(F.linear(with_earlier_rows(x, history, spans, taps), weight, bias))


def with_earlier_rows(x: Tensor, history: Tensor, spans: Spans, taps: int) -> Tensor:
    """[x_t; x_{t-1}; ...], of width taps * d. Rows from before the start of x_t's span count as zero."""
    parts = [x]
    for steps_back in range(1, taps):
        row = spans.stop - steps_back
        earlier = history.index_select(0, row.clamp(min=0))
        parts.append(torch.where((row >= spans.start)[:, None], earlier, 0))
    return torch.cat(parts, 1)
