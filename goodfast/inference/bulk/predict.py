"""Runs a torch model over a data set's wanted rows, a batch at a time."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import in_pieces
from goodfast.cores import in_parallel
from goodfast.data.answers import ranges
from goodfast.inference.pass_size import TOKENS_AT_ONCE

CONCEPT_SLOTS_AT_ONCE = 2**19  # a batch is padded to its widest row, so wide rows make for fewer tokens


def batches(data: Dataset, tokens: int) -> Iterator[tuple[Batch, Tensor]]:
    """Batches of about `tokens`, each with the rows that its wanted tokens stand for."""
    for piece in _pieces(data, tokens):
        yield from piece


def _pieces(data: Dataset, tokens: int) -> list[Iterator[tuple[Batch, Tensor]]]:
    """The batches, in groups of windows. None is assembled until it is asked for."""
    w, tokens = data.windows, min(tokens, CONCEPT_SLOTS_AT_ONCE // data.columns.most_concepts)
    query_edges = np.searchsorted(w.query_window, np.arange(len(w) + 1))
    queries_in = np.diff(query_edges)

    def batches_of(piece: np.ndarray) -> Iterator[tuple[Batch, Tensor]]:
        history, rows, scored = data.assemble_exactly(piece)
        count = queries_in[piece]
        if not count.any():
            yield Batch(data.columns[rows], history, scored), rows[scored]
            return
        window = np.repeat(np.arange(len(piece)), count)
        query = ranges(query_edges[piece], count)
        for first in range(0, len(query), tokens):
            some = query[first : first + tokens]
            asked = history.with_queries(
                data.place(window[first : first + tokens]), data.place(w.query_seen[some])
            )
            every_row = torch.cat([rows, data.place(w.query_row[some])])
            wanted = torch.arange(len(rows), len(every_row), device=data.device)
            wanted = wanted if first else torch.cat([scored, wanted])
            yield Batch(data.columns[every_row], asked, wanted), every_row[wanted]

    return list(map(batches_of, in_pieces(np.arange(len(w)), w.length + queries_in, tokens)))


def predict(read: Callable[[Batch], Tensor], data: Dataset, parallel: bool = False) -> Tensor:
    """What `read` gives for each of the data's rows, and NaN where a row is not wanted.

    With `parallel`, a CPU reads a batch on each core, so `read` must draw no random numbers, and enter any
    autocast itself. If a GPU runs out of memory, it starts again with smaller batches.
    """
    tokens = TOKENS_AT_ONCE[data.device.type]
    while True:
        try:
            return _predict(read, data, tokens, parallel and data.device.type == "cpu")
        except torch.OutOfMemoryError:
            if tokens <= data.window:
                raise
            tokens //= 2


def _predict(read: Callable[[Batch], Tensor], data: Dataset, tokens: int, parallel: bool) -> Tensor:
    @torch.no_grad()
    def read_piece(piece: Iterator[tuple[Batch, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        return [(rows, read(batch)) for batch, rows in piece]

    pieces, result = _pieces(data, tokens), None
    for rows, values in chain.from_iterable((in_parallel if parallel else map)(read_piece, pieces)):
        if result is None:
            result = values.new_full((data.rows, *values.shape[1:]), torch.nan)
        result[rows] = values
    assert result is not None
    return result
