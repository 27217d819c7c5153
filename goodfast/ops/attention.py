from torch import Tensor

from goodfast.reference import attention as reference
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans


def cross_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    own: Own = None,
    slopes: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    return reference.cross_attention(q, k, v, spans, own, slopes)


def monotonic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    decay: Tensor,
    own: Own = None,
    slopes: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    return reference.monotonic_attention(q, k, v, spans, decay, own, slopes)
