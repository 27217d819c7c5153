"""Keeps torch's recurrent layers accurate on a GPU, where cuDNN runs them."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from goodfast.hardware import uses_bfloat16

MOST_SEQUENCES = 65535  # in one call to cuDNN; two of a CUDA grid's three axes go no further


def keep_rnns_in_float32(module: nn.Module) -> None:
    """Make each `nn.LSTM`, `nn.GRU` and `nn.RNN` in `module` at least as exact as float32 on a GPU.

    Under CUDA's autocast, torch runs these layers in float16 even when bfloat16 was asked for, and without
    loss scaling small gradients then round to zero. Without autocast it runs them in TF32, whose rounding
    makes a prediction depend on the size of its batch. Parameters and the `state_dict` do not change.
    """
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.RNNBase, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(layer).forward, layer)
    weight = next(layer.parameters())
    if weight.dtype != torch.float32:  # the user's own choice
        return forward(*args, **kwargs)
    if not weight.is_cuda:
        if not torch.is_autocast_enabled("cpu") or uses_bfloat16(torch.device("cpu"), "auto"):
            return forward(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):  # oneDNN has no bfloat16 LSTM for this processor
            return forward(*_cast(args, torch.float32), **_cast(kwargs, torch.float32))
    # Training keeps TF32. Torch can turn that off only for the whole process, under other threads' feet, so
    # a prediction is computed in float64, which has no such shortcut.
    dtype = torch.float32 if torch.is_grad_enabled() else torch.float64
    if dtype == torch.float64:
        forward = partial(type(layer).forward, deepcopy(layer).double())
    args, kwargs = _cast(args, dtype), _cast(kwargs, dtype)
    with torch.autocast("cuda", enabled=False):
        batch_axis = 0 if layer.batch_first else 1
        x = args[0] if args else None
        if isinstance(x, Tensor) and x.ndim == 3 and x.shape[batch_axis] > MOST_SEQUENCES:
            forward = partial(_in_pieces, forward, batch_axis)
        return _cast(forward(*args, **kwargs), torch.float32)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor | nn.utils.rnn.PackedSequence):
        return value.to(dtype) if value.data.is_floating_point() else value
    if isinstance(value, dict):
        return {name: _cast(item, dtype) for name, item in value.items()}
    return tuple(_cast(item, dtype) for item in value) if isinstance(value, tuple | list) else value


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
