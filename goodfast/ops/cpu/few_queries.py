"""Attention for a live student's few queries, one at a time and in NumPy.

With so little arithmetic, the time is that of the calls. NumPy's cost a fraction of torch's, and a single
query needs no tile and no mask.
"""

import math

import numpy as np
import torch
from torch import Tensor

from goodfast.ops.cpu import eager_cpu
from goodfast.reference.attention import DECAY_FLOOR, Own
from goodfast.reference.spans import Spans

MOST_QUERIES = 4


def suits(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether `attention` can serve a call with these tensors, and is the faster way."""
    return (
        not torch.is_grad_enabled()
        and eager_cpu(q)
        and q.shape[0] <= MOST_QUERIES
        and q.dtype == k.dtype == v.dtype == torch.float32
    )


def attention(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, decay: Tensor | None, own: Own, slopes: Tensor | None
) -> Tensor:
    """`reference.monotonic_attention`, or with no `decay`, `reference.cross_attention`."""
    if "lists" not in spans.plans:
        spans.plans["lists"] = list(
            zip(*(t.tolist() for t in (spans.start, spans.stop, spans.at)), strict=True)
        )
    queries, keys, values = q.numpy() / math.sqrt(q.shape[2]), k.numpy(), v.numpy()
    result = np.zeros((len(queries), *values.shape[1:]), np.float32)
    for n, (start, stop, at) in enumerate(spans.plans["lists"]):
        seen, read = keys[start:stop], values[start:stop]
        if own is not None:
            seen = np.concatenate([seen, own[0].numpy()[n : n + 1]])
            read = np.concatenate([read, own[1].numpy()[n : n + 1]])
        if not len(seen):
            continue
        scores = (seen.transpose(1, 0, 2) @ queries[n, :, :, None])[:, :, 0]  # [heads, keys]
        if slopes is not None or decay is not None:
            steps_back = np.arange(at - start, at - start - len(seen), -1, np.float32)
            if own is not None:
                steps_back[-1] = 0
            if slopes is not None:
                scores -= slopes.numpy()[:, None] * steps_back
            if decay is not None:
                scores *= _decay_factor(scores, steps_back, decay.numpy())
        result[n] = (_softmax(scores)[:, None] @ read.transpose(1, 0, 2))[:, 0]
    return torch.from_numpy(result)


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    weights = np.exp(scores - np.maximum.reduce(scores, -1, keepdims=True))
    weights /= np.add.reduce(weights, -1, keepdims=True)
    return weights


def _decay_factor(scores: np.ndarray, steps_back: np.ndarray, decay: np.ndarray) -> np.ndarray:
    on_later_keys = np.zeros(scores.shape, np.float32)
    np.add.accumulate(_softmax(scores)[:, :0:-1], 1, out=on_later_keys[:, -2::-1])
    return np.maximum(np.exp(np.sqrt(on_later_keys * steps_back) * -decay[:, None]), DECAY_FLOOR)
