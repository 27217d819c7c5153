"""What the operations share: the dtypes of their results, and the shapes that kernels take."""

from functools import reduce

import torch
from torch import Tensor

from goodfast.reference.spans import Spans

WIDEST_ROW = 8192  # a program holds whole rows in its registers


def common_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype that torch gives to a sum of these tensors."""
    return reduce(torch.promote_types, [t.dtype for t in tensors])


def norm_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of a layer norm's result. Autocast on a GPU makes it float32."""
    return (
        torch.float32 if tensors[0].is_cuda and torch.is_autocast_enabled("cuda") else common_dtype(*tensors)
    )


def product_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of a linear map's operands."""
    kind = tensors[0].device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else common_dtype(*tensors)


def why_not_rows(x: Tensor, *others: Tensor) -> str | None:
    """Why a kernel that works row by row cannot take these tensors, or None if it can."""
    if x.ndim != 2 or any(t.shape != x.shape for t in others):
        return "the kernel takes [tokens, width] tensors of one shape"
    return None if 0 < x.shape[1] <= WIDEST_ROW else f"the kernel takes widths from 1 to {WIDEST_ROW}"


def why_not_spans(spans: Spans, queries: Tensor) -> str | None:
    """Why a kernel cannot take these spans for these queries, or None if it can."""
    if any(
        t.shape != queries.shape[:1] or t.device != queries.device
        for t in (spans.start, spans.stop, spans.at)
    ):
        return "the spans must have one entry for each query, on the queries' device"
    return None
