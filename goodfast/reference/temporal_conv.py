"""The causal convolution over a student's knowledge states."""

import torch
from torch import Tensor

from goodfast.reference.dense import gelu, linear
from goodfast.reference.spans import Spans


def temporal_conv(x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, spans: Spans) -> Tensor:
    """Equation 16: x + GELU(W [x; the last row in x's span; the one before; ...] + b).

    x is [queries, d], history [rows, d] and weight [d, taps * d]. Rows outside the span count as zero.
    """
    taps = [x]
    for back in range(1, weight.shape[1] // x.shape[1]):
        row = spans.stop - back
        earlier = history.index_select(0, row.clamp(min=0))
        taps.append(torch.where((row >= spans.start)[:, None], earlier, 0))
    return x + gelu(linear(torch.cat(taps, 1), weight, bias))
