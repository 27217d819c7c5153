from torch import Tensor

from goodfast.reference import temporal_conv as reference
from goodfast.reference.spans import Spans


def temporal_conv(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, spans: Spans, *, backend: str = "auto"
) -> Tensor:
    return reference.temporal_conv(x, history, weight, bias, spans)
