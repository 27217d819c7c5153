"""Finds the rows of a user's weights that stand for ids, by watching what the module does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from goodfast.data.sizes import Sizes
from goodfast.hardware import seeded

KINDS_OF_ID = ("questions", "concept_sets", "concepts")


class _Lookups(TorchFunctionMode):
    """Notes the rows that are read from each trainable weight, by an embedding or by a tensor of codes."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[nn.Parameter, set[int]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.embedding, Tensor.__getitem__):
            codes, weight = args[:2] if func is F.embedding else args[1::-1]
            are_codes = isinstance(codes, Tensor) and codes.dtype == torch.long
            if are_codes and isinstance(weight, nn.Parameter) and weight.requires_grad:
                self.rows.setdefault(weight, set()).update(codes.flatten().tolist())
        return func(*args, **kwargs or {})


@torch.no_grad()
def blank_rows_of_unseen_ids(run: Callable[[bool], Any]) -> None:
    """Set to zero the rows that only an unseen id reads. Training never reaches them, so they would be noise.

    `run(seen)` runs the module on ids that training sees, or on unseen ones.
    """
    with _Lookups() as seen:
        run(True)
    with _Lookups() as unseen:
        run(False)
    for weight, rows in unseen.rows.items():
        weight[sorted(rows - seen.rows.get(weight, rows))] = 0


def tables_of(module: nn.Module, build: Callable[[Sizes], nn.Module], sizes: Sizes) -> dict[str, str]:
    """As `Backbone.tables`: the tensors that gain rows when the module is built for one more id of a kind."""
    tables, tensors = {}, module.state_dict()
    for kind in KINDS_OF_ID:
        count = getattr(sizes, kind)
        with seeded(0, torch.device("cpu")):
            larger = build(replace(sizes, **{kind: count + 1})).state_dict()
        for name, tensor in tensors.items():
            if tensor.ndim and len(tensor) and len(larger[name]) * count == len(tensor) * (count + 1):
                tables[name] = kind
    return tables
