"""Finds the rows of a user's weights that stand for ids, by watching what the module does."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from goodfast.data.sizes import Sizes
from goodfast.hardware import seeded
from goodfast.models.base import KINDS, FoundTable

Codes = dict[str, int]  # a code for each of the `KINDS` of id
UNSEEN, FIRST = dict.fromkeys(KINDS, 0), dict.fromkeys(KINDS, 1)
# Builds the module for these sizes, and gives it with a function for its outputs on some codes.
Build = Callable[[Sizes], tuple[nn.Module, Callable[[Codes], list[Tensor]]]]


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
def blank_rows_of_unseen_ids(
    module: nn.Module, run: Callable[[Codes], Any], tables: list[FoundTable]
) -> None:
    """Set to zero the rows that only an unseen id reads. Training never reaches them, so they would be noise.

    Args:
        run: runs the module on steps that have the given codes. That shows the tables of a fixed size.
        tables: those that grow with the ids, however they are read: a head with a row for each, say.
    """
    with _Lookups() as seen:
        run(FIRST)
    with _Lookups() as unseen:
        run(UNSEEN)
    places = [(weight, 0, sorted(rows - seen.rows.get(weight, rows))) for weight, rows in unseen.rows.items()]
    weights = dict(module.named_parameters())
    places += [(weights[name], axis, rows[0].tolist()) for name, axis, _, rows in tables if name in weights]
    for weight, axis, rows in places:
        # A table that starts alike for every id, such as discriminations of 1, holds no noise.
        if weight.requires_grad and (weight != weight.narrow(axis, 0, 1)).any():
            weight.movedim(axis, 0)[rows] = 0


class _Watched:
    """A new module, and the entries of each weight that the first id and the second of each kind reach."""

    def __init__(self, build: Build, sizes: Sizes) -> None:
        with seeded(0, torch.device("cpu")), torch.inference_mode(False):
            module, self._run = build(sizes)
            self.shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
            self._weights = {name: w for name, w in module.named_parameters() if w.is_floating_point()}
            for weight in self._weights.values():  # a layer that starts at zero would hide what it reads
                weight.requires_grad_().data.add_(torch.randn_like(weight), alpha=0.1)
            self._first = self._reached(FIRST)
            self._second = {kind: self._reached(FIRST | {kind: 2}) for kind in KINDS}

    def _reached(self, codes: Codes) -> dict[str, Tensor]:
        for weight in self._weights.values():
            weight.grad = torch.zeros_like(weight)
        sum((x.sum() for x in self._run(codes)), torch.zeros((), requires_grad=True)).backward()
        return {name: cast(Tensor, weight.grad) != 0 for name, weight in self._weights.items()}

    def rows(self, name: str, axis: int, kind: str, each: int) -> np.ndarray:
        """[2, each]: the rows of the two ids. If none are theirs alone, the ids are taken to lie in order."""
        if name in self._weights:
            reached = self._first[name], self._second[kind][name]
            one, two = (x.movedim(axis, 0)[..., None].flatten(1).any(1).numpy() for x in reached)
            own = [np.flatnonzero(one & ~two), np.flatnonzero(two & ~one)]
            if len(own[0]) == len(own[1]) == each:
                return np.array(own)
        return np.arange(each, 3 * each).reshape(2, each)


def find_tables(build: Build, sizes: Sizes) -> list[FoundTable]:
    """The tensors that grow when the module is built for one more id of a kind, and each id's rows."""
    # Room for codes 0, 1 and 2. The larger builds stop at `sizes`, as the module's own starting rows may.
    roomy: dict[str, Any] = {kind: max(getattr(sizes, kind) - 1, 3) for kind in KINDS}
    usual = _Watched(build, replace(sizes, **roomy))
    larger = {kind: _Watched(build, replace(sizes, **roomy | {kind: roomy[kind] + 1})) for kind in KINDS}
    tables = []
    for kind, (name, shape) in product(KINDS, usual.shapes.items()):
        for axis, each in enumerate(np.subtract(larger[kind].shapes[name], shape).tolist()):
            if 0 < each * roomy[kind] <= shape[axis]:
                # A row is linear in the code and in the numbers of ids, as in `concept + count * correct`.
                one, two = usual.rows(name, axis, kind, each)
                rows = one + (np.arange(getattr(sizes, kind))[:, None] - 1) * (two - one)
                for other, watched in larger.items():
                    shift = watched.rows(name, axis, kind, each)[0] - one
                    rows += shift * (getattr(sizes, other) - roomy[other])
                tables.append(FoundTable(name, axis, kind, rows))
    return tables
