"""Cuts packed attention into dense tiles, so that little work goes to scores that are masked.

A tile is a few consecutive queries and the keys that they reach. Tiles of one shape form a group, which
one batched matrix product serves.
"""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.ops.cpu import eager_cpu
from goodfast.ops.recompute import recomputed
from goodfast.reference.spans import Spans

QUERIES_A_TILE = 32
SCORES_A_GROUP = 2**17  # for each head; keeps a group's arrays in a CPU's cache
SCORES_A_FIXED_GROUP = 2**24  # for each head; bounds the memory of a group whose shapes are fixed
LONGEST_KEPT_SPAN = 512  # the scores of longer spans take too much memory to keep for the backward pass
HIDDEN = -1e30  # added to the scores of keys that a query must not see


class Tiles:
    """A group of tiles of one shape. Keys run from the most recent to the oldest, after the query's own.

    Attributes:
        queries: [tiles, q], the row of each query.
        keys: [tiles, k], the history row of each key.
    """

    def __init__(self, spans: Spans, queries: Tensor, keys: Tensor, own: bool) -> None:
        self.queries, self._own, self._rows = queries, own, keys[:, None, None, :]
        self._start, self._stop, self._at = (
            t[queries][:, None, :, None] for t in (spans.start, spans.stop, spans.at)
        )
        # A hidden slot repeats a row of its tile, so that no other student's NaN can meet a weight of 0.
        self.keys = torch.maximum(keys, torch.minimum(self._start.amin(2)[:, 0], keys[:, :1]).clamp(min=0))
        self._pairs: dict[str, Tensor] = {}

    @property
    def visible(self) -> Tensor:
        """[tiles, 1, q, k]: whether the query sees the key."""
        if "visible" not in self._pairs:
            in_span = (self._rows >= self._start) & (self._rows < self._stop)
            self._pairs["visible"] = F.pad(in_span, (1, 0), value=True) if self._own else in_span
        return self._pairs["visible"]

    @property
    def mask(self) -> Tensor:
        """[tiles, 1, q, k]: 0 where the query sees the key, and `HIDDEN` elsewhere."""
        if "mask" not in self._pairs:
            self._pairs["mask"] = torch.where(self.visible, 0.0, HIDDEN)
        return self._pairs["mask"]

    @property
    def distance(self) -> Tensor:
        """[tiles, 1, q, k]: the steps from the query back to the key."""
        if "distance" not in self._pairs:
            steps = (self._at - self._rows).clamp(min=0).float()
            self._pairs["distance"] = F.pad(steps, (1, 0)) if self._own else steps
        return self._pairs["distance"]

    def temporary(self) -> "Tiles":
        """A copy, whose masks and distances are freed with it."""
        twin = copy(self)
        twin._pairs = {}
        return twin


class Plan:
    """The groups of tiles that cover some spans."""

    def __init__(self, groups: list[Tiles], slot: Tensor, attends: Tensor, saves_memory: bool) -> None:
        self._groups, self._saves_memory = groups, saves_memory
        self._slot = slot  # each query's place among the tiles' rows, laid end to end
        self._attends = attends[:, None, None]  # false for a query with no key at all
        self._queries = torch.cat([tiles.queries.flatten() for tiles in groups])
        self._keys = torch.cat([tiles.keys.flatten() for tiles in groups])

    def map(
        self, attend: Callable[..., Tensor], by_query: Sequence[Tensor], by_key: Sequence[Tensor]
    ) -> Tensor:
        """Call `attend(tiles, *by_query, *by_key)` on each group, and put its results in the queries' order.

        Args:
            attend: takes and gives [tiles, heads, rows, width]. It must draw no random numbers.
            by_query: tensors of [queries, heads, width].
            by_key: tensors of [history rows, heads, width].

        Returns:
            [queries, heads, width], with zeros for a query that sees no key.
        """

        def gather_and_attend(tiles: Tiles) -> Tensor:
            inputs = [_gather(x, tiles.queries.flatten(), [tiles.queries])[0] for x in by_query]
            inputs += [_gather(x, tiles.keys.flatten(), [tiles.keys])[0] for x in by_key]
            return attend(tiles.temporary(), *inputs)

        if self._saves_memory:
            parts = [recomputed(gather_and_attend, tiles) for tiles in self._groups]
        else:
            inputs = [_gather(x, self._queries, [tiles.queries for tiles in self._groups]) for x in by_query]
            inputs += [_gather(x, self._keys, [tiles.keys for tiles in self._groups]) for x in by_key]
            parts = [attend(*group) for group in zip(self._groups, *inputs, strict=True)]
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
    """The tiles for these spans, made once and shared by every layer. `own` adds each query's own key."""
    if torch.compiler.is_compiling():
        return _plan(spans, own)
    if ("tiles", own) not in spans.plans:
        spans.plans["tiles", own] = _plan(spans, own)
    return spans.plans["tiles", own]


def _plan(spans: Spans, own: bool) -> Plan:
    fixed = spans.aligned and not eager_cpu(spans.start)
    groups, slot = _tiles_of_fixed_shape(spans, own) if fixed else _tiles_fitted_to_students(spans, own)
    return Plan(groups, slot, (spans.stop > spans.start) | own, spans.longest > LONGEST_KEPT_SPAN)


def _tiles_of_fixed_shape(spans: Spans, own: bool) -> tuple[list[Tiles], Tensor]:
    """A band along the diagonal, whose shapes do not depend on the data, for a CUDA graph or the compiler."""
    device, last, width = spans.start.device, len(spans) - 1, spans.longest + QUERIES_A_TILE
    tiles = last // QUERIES_A_TILE + 1
    queries = torch.arange(tiles * QUERIES_A_TILE, device=device).clamp(max=last).view(tiles, -1)
    parts = queries.split(max(SCORES_A_FIXED_GROUP // (QUERIES_A_TILE * width), 1))
    groups = [Tiles(spans, part, part[:, -1:] - torch.arange(width, device=device), own) for part in parts]
    return groups, torch.arange(len(spans), device=device)


def runs_of_one_student(start: np.ndarray, stop: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut the queries into runs that share the `start` of their span. Gives each run's first and length."""
    index, step = np.arange(len(start)), np.diff(start, prepend=-1)
    # Each padding token has an empty span of its own. Adjacent ones form one run, as they read nothing.
    alone_and_empty = (stop <= start) & (step != 0) & np.append(step[1:] != 0, True)
    more_padding = (step == 1) & alone_and_empty & np.append(False, alone_and_empty[:-1])
    first_of_student = np.maximum.accumulate(np.where((step != 0) & ~more_padding, index, 0))
    first = np.flatnonzero((index - first_of_student) % longest == 0)
    return first, np.diff(first, append=len(start))


def _tiles_fitted_to_students(spans: Spans, own: bool) -> tuple[list[Tiles], Tensor]:
    """Each tile holds one student's queries and only the keys that they reach."""
    device, start, stop = spans.start.device, spans.start.cpu().numpy(), spans.stop.cpu().numpy()
    first, count = runs_of_one_student(start, stop, QUERIES_A_TILE)
    place_in_tile = np.arange(len(start)) - np.repeat(first, count)
    end = np.maximum.reduceat(stop, first) if len(first) else first
    # Rounding sizes up lets many tiles share one batched product.
    heights = np.minimum(-(-count // 8) * 8, count.max(initial=1))
    widths = -(-(end - start[first]).clip(min=1) // 16) * 16

    groups, first_slot, slots = [], np.zeros(len(first), np.int64), 0
    for height, width in sorted(set(zip(heights.tolist(), widths.tolist(), strict=True))):
        of_this_shape = np.flatnonzero((heights == height) & (widths == width))
        size = max(SCORES_A_GROUP // (height * width), 1)
        for tiles in np.split(of_this_shape, range(size, len(of_this_shape), size)):
            queries = first[tiles, None] + np.minimum(np.arange(height), count[tiles, None] - 1)
            keys = end[tiles, None] - 1 - np.arange(width)
            groups.append(
                Tiles(spans, torch.from_numpy(queries).to(device), torch.from_numpy(keys).to(device), own)
            )
            first_slot[tiles] = slots + height * np.arange(len(tiles))
            slots += height * len(tiles)
    return groups, torch.from_numpy(np.repeat(first_slot, count) + place_in_tile).to(device)
