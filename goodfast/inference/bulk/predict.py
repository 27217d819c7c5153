"""Runs a model over a log's wanted rows."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import in_pieces
from goodfast.data.answers import Answers, ranges
from goodfast.data.blocks import student_blocks
from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.inference.bulk import shared_rows
from goodfast.progress import progress_bar

# A CPU is fastest on what fits its cache; a GPU on what fills it.
TOKENS_AT_ONCE = {"cpu": 4096, "cuda": 2**17}
# A log is predicted in runs of whole students of about this many rows, so only their features are held.
ROWS_AT_ONCE = {"cpu": 2**18, "cuda": 2**21}
CONCEPT_SLOTS_AT_ONCE = 2**19  # a batch is padded to its widest row, so wide rows make for fewer tokens


def predict_log(fitted: Fitted, log: Log, wanted: np.ndarray) -> np.ndarray:
    """The model's float32 chance of a right answer, for each row of the log where `wanted` is true."""
    fitted.check_timestamps(log)
    model, codes = fitted.model, fitted.vocabulary.codes_for(log)
    chances, done = np.empty(np.count_nonzero(wanted), np.float32), 0
    with progress_bar("Predicting", len(chances)) as advance:
        for rows in student_blocks(log.student, ROWS_AT_ONCE[model.device.type]):
            if count := int(np.count_nonzero(wanted[rows])):
                answers, asked = Answers.of_rows(log, rows, codes, fitted.timestamps_mark_start), wanted[rows]
                if count < len(answers):  # a student with no wanted row needs no features
                    needed = np.isin(answers.student, answers.student[asked], kind="table")
                    answers, asked = answers[needed], asked[needed]
                data = model.dataset(answers, asked)
                if shared_rows.suits(model, data):
                    every = shared_rows.predict_with_shared_rows(model, answers, data)
                else:
                    every = predict(model.probability, data)
                chances[done : (done := done + count)] = every.cpu().numpy()[asked]
                advance(count)
    return chances


def batches(data: Dataset, tokens: int) -> Iterator[tuple[Batch, Tensor]]:
    """Batches of about `tokens`, each with the rows that its wanted tokens stand for."""
    w, tokens = data.windows, min(tokens, CONCEPT_SLOTS_AT_ONCE // data.columns.most_concepts)
    query_edges = np.searchsorted(w.query_window, np.arange(len(w) + 1))
    queries_in = np.diff(query_edges)
    for piece in in_pieces(np.arange(len(w)), w.length + queries_in, tokens):
        history, rows, scored = data.assemble_exactly(piece)
        count = queries_in[piece]
        if not count.any():
            yield Batch(data.columns[rows], history, scored), rows[scored]
            continue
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


@torch.no_grad()
def predict(read: Callable[[Batch], Tensor], data: Dataset) -> Tensor:
    """What `read` gives for each of the data's rows, and NaN where a row is not wanted.

    If a GPU runs out of memory, it starts again with smaller batches.
    """
    tokens = TOKENS_AT_ONCE[data.device.type]
    while True:
        try:
            return _predict(read, data, tokens)
        except torch.OutOfMemoryError:
            if tokens <= data.window:
                raise
            tokens //= 2


def _predict(read: Callable[[Batch], Tensor], data: Dataset, tokens: int) -> Tensor:
    result = None
    for batch, rows in batches(data, tokens):
        values = read(batch)
        if result is None:
            result = values.new_full((data.rows, *values.shape[1:]), torch.nan)
        result[rows] = values
    assert result is not None
    return result
