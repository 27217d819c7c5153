"""The causal convolution, on the tuned linear map and GELU."""

from torch import Tensor

from goodfast.ops.cpu.dense import gelu, linear
from goodfast.reference.spans import Spans
from goodfast.reference.temporal_conv import with_earlier_rows


def temporal_conv(x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, spans: Spans) -> Tensor:
    """As `reference.temporal_conv`."""
    taps = weight.shape[1] // x.shape[1]
    return x + gelu(linear(with_earlier_rows(x, history, spans, taps), weight, bias))
