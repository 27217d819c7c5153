"""Cuts packed attention into dense tiles, so that little work goes to scores that are masked."""

import numpy as np
import torch
from torch import Tensor

from goodfast.ops.cpu import eager_cpu
from goodfast.reference.spans import Spans

QUERIES_A_TILE = 32
SCORES_A_GROUP = 2**17  # for each head; keeps a group's arrays in the cache
HIDDEN = -1e30  # added to the scores of keys that a query must not see


class Tiles:
    """Tiles of one shape. Keys run from the most recent to the oldest, after the query's own, if any."""

    def __init__(self, spans: Spans, queries: Tensor, keys: Tensor, own: bool) -> None:
        """`queries` [tiles, q] and `keys` [tiles, k] are row numbers."""
        self._own = own
        self._distance: Tensor | None = None
        rows = keys[:, None, None, :]
        start, stop, at = (t[queries][:, None, :, None] for t in (spans.start, spans.stop, spans.at))
        self.queries = queries
        # A hidden slot repeats a row of its tile, so that no other student's NaN can meet a weight of 0.
        self.keys = torch.maximum(keys, torch.minimum(start.amin(2)[:, 0], keys[:, :1]).clamp(min=0))
        self._behind = at - rows
        self.visible = self._with_own((rows >= start) & (rows < stop), True)  # [tiles, 1, q, k]
        self.mask = torch.where(self.visible, 0.0, HIDDEN)

    def _with_own(self, pairs: Tensor, value: float) -> Tensor:
        return torch.nn.functional.pad(pairs, (1, 0), value=value) if self._own else pairs

    @property
    def distance(self) -> Tensor:
        """Steps from each query back to each key."""
        if self._distance is None:
            self._distance = self._with_own(self._behind.clamp(min=0), 0).float()
        return self._distance


class Plan:
    """Groups of tiles, and the moves between packed rows and [tiles, heads, rows, width] for each group."""

    def __init__(self, groups: list[Tiles], slot: Tensor, attends: Tensor) -> None:
        self.groups = groups
        self._slot = slot  # each query's place among the tiles' rows, laid end to end
        self._attends = attends[:, None, None]  # false for a query with no key at all
        self._queries = torch.cat([tiles.queries.flatten() for tiles in groups])
        self._keys = torch.cat([tiles.keys.flatten() for tiles in groups])

    def of_queries(self, x: Tensor) -> list[Tensor]:
        return _gather(x, self._queries, [tiles.queries for tiles in self.groups])

    def of_keys(self, x: Tensor) -> list[Tensor]:
        return _gather(x, self._keys, [tiles.keys for tiles in self.groups])

    def to_queries(self, parts: list[Tensor]) -> Tensor:
        rows = torch.cat([part.transpose(1, 2).flatten(0, 1) for part in parts])
        return rows.index_select(0, self._slot) * self._attends


def _gather(x: Tensor, rows: Tensor, groups: list[Tensor]) -> list[Tensor]:
    """One gather serves every group, so that the gradient is one scatter."""
    parts = x.index_select(0, rows).split([group.numel() for group in groups])
    return [
        part.view(*group.shape, *x.shape[1:]).transpose(1, 2)
        for part, group in zip(parts, groups, strict=True)
    ]


def plan(spans: Spans, own: bool) -> Plan:
    """The tiles for these spans, made once and shared by every layer."""
    if torch.compiler.is_compiling():
        return _plan(spans, own)
    if ("tiles", own) not in spans.plans:
        spans.plans["tiles", own] = _plan(spans, own)
    return spans.plans["tiles", own]


def _plan(spans: Spans, own: bool) -> Plan:
    fixed = spans.aligned and not eager_cpu(spans.start)
    groups, slot = _band(spans, own) if fixed else _fitted(spans, own)
    return Plan(groups, slot, (spans.stop > spans.start) | own)


def _band(spans: Spans, own: bool) -> tuple[list[Tiles], Tensor]:
    """Shapes that do not depend on the data, for a CUDA graph or the compiler."""
    device, last = spans.start.device, len(spans) - 1
    tiles = last // QUERIES_A_TILE + 1
    queries = torch.arange(tiles * QUERIES_A_TILE, device=device).clamp(max=last).view(tiles, -1)
    keys = queries[:, -1:] - torch.arange(spans.longest + QUERIES_A_TILE, device=device)
    return [Tiles(spans, queries, keys, own)], torch.arange(len(spans), device=device)


def runs_of_one_student(start: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut the queries into runs that share the `start` of their span. Gives each run's first and length."""
    index = np.arange(len(start))
    first_of_student = np.maximum.accumulate(np.where(np.diff(start, prepend=-1) != 0, index, 0))
    first = np.flatnonzero((index - first_of_student) % longest == 0)
    return first, np.diff(first, append=len(start))


def _fitted(spans: Spans, own: bool) -> tuple[list[Tiles], Tensor]:
    """Each tile holds one student's queries and only the keys that they reach."""
    start, stop = spans.start.cpu().numpy(), spans.stop.cpu().numpy()
    first, count = runs_of_one_student(start, QUERIES_A_TILE)
    rank = np.arange(len(start)) - np.repeat(first, count)
    end = np.maximum.reduceat(stop, first) if len(first) else first
    # Rounding sizes up lets many tiles share one batched product.
    heights = np.minimum(-(-count // 8) * 8, count.max(initial=1))
    widths = -(-(end - start[first]).clip(min=1) // 16) * 16

    groups, first_slot, slots = [], np.zeros(len(first), np.int64), 0
    for height, width in sorted(set(zip(heights.tolist(), widths.tolist(), strict=True))):
        alike = np.flatnonzero((heights == height) & (widths == width))
        size = max(SCORES_A_GROUP // (height * width), 1)
        for tiles in np.split(alike, range(size, len(alike), size)):
            queries = first[tiles, None] + np.minimum(np.arange(height), count[tiles, None] - 1)
            keys = end[tiles, None] - 1 - np.arange(width)
            rows = (torch.from_numpy(a).to(spans.start.device) for a in (queries, keys))
            groups.append(Tiles(spans, next(rows), next(rows), own))
            first_slot[tiles] = slots + height * np.arange(len(tiles))
            slots += height * len(tiles)
    return groups, torch.from_numpy(np.repeat(first_slot, count) + rank).to(spans.start.device)
