"""Keeps torch's recurrent layers accurate on a GPU, where cuDNN runs them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from goodfast.hardware import uses_bfloat16

MOST_SEQUENCES = 65535  # in one call to cuDNN; two of a CUDA grid's three axes go no further
_PRECISION_SETTING = threading.Lock()


def keep_rnns_in_float32(module: nn.Module) -> None:
    """Make each `nn.LSTM`, `nn.GRU` and `nn.RNN` in `module` compute in float32 on a GPU.

    Under CUDA's autocast, torch runs these layers in float16 even when bfloat16 was asked for, and without
    loss scaling small gradients then round to zero. Without autocast it runs them in TF32, whose rounding
    makes a prediction depend on the size of its batch. Parameters and the `state_dict` do not change.
    """
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.RNNBase, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(layer).forward, layer)
    if not next(layer.parameters()).is_cuda:
        if not torch.is_autocast_enabled("cpu") or uses_bfloat16(torch.device("cpu"), "auto"):
            return forward(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):  # oneDNN has no bfloat16 LSTM for this processor
            return forward(*_in_float32(args), **_in_float32(kwargs))
    args, kwargs = _in_float32(args), _in_float32(kwargs)
    # Training keeps TF32, since a backward pass must meet the setting that its forward pass did.
    with torch.autocast("cuda", enabled=False), nullcontext() if torch.is_grad_enabled() else _without_tf32():
        batch_axis = 0 if layer.batch_first else 1
        x = args[0] if args else None
        if isinstance(x, Tensor) and x.ndim == 3 and x.shape[batch_axis] > MOST_SEQUENCES:
            return _in_pieces(forward, batch_axis, *args, **kwargs)
        return forward(*args, **kwargs)


def _in_float32(value: Any) -> Any:
    if isinstance(value, Tensor | nn.utils.rnn.PackedSequence):
        return value.float() if value.data.dtype in (torch.float16, torch.bfloat16) else value
    if isinstance(value, dict):
        return {name: _in_float32(item) for name, item in value.items()}
    return tuple(map(_in_float32, value)) if isinstance(value, tuple | list) else value


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Torch has one setting for the whole process, so it is changed only while one layer is queued."""
    settings: Any = torch.backends.cudnn.rnn
    with _PRECISION_SETTING:
        before, settings.fp32_precision = settings.fp32_precision, "ieee"
        try:
            yield
        finally:
            settings.fp32_precision = before


def _in_pieces(forward: partial, batch_axis: int, x: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
    """Run a few sequences at a time. A hidden state is a tensor or, for an LSTM, a pair of them."""

    def rows_of(state: Any, rows: slice) -> Any:
        if isinstance(state, tuple):
            return tuple(rows_of(part, rows) for part in state)
        return None if state is None else state[:, rows].contiguous()

    results = [
        forward(piece, rows_of(hx, slice(n * MOST_SEQUENCES, (n + 1) * MOST_SEQUENCES)))
        for n, piece in enumerate(x.split(MOST_SEQUENCES, batch_axis))
    ]
    outputs, ends = zip(*results, strict=True)
    if isinstance(ends[0], tuple):
        return torch.cat(outputs, batch_axis), tuple(torch.cat(part, 1) for part in zip(*ends, strict=True))
    return torch.cat(outputs, batch_axis), torch.cat(ends, 1)
