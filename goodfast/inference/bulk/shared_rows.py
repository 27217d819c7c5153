"""Bulk prediction on a CPU, for a backbone that reads a window through the last output of an LSTM.

Overlapping windows share their rows here, so only the LSTM itself meets an answer twice.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import Windows
from goodfast.data.answers import Answers, ranges
from goodfast.models.model import Model
from goodfast.ops.cpu.lstm import lstm_outputs

# Each step of the LSTM has a fixed cost, which takes many windows to repay. The other layers are fastest on
# as few rows as fit the cache.
FEWEST_WINDOWS, TOKENS_IN_A_PIECE, ROWS_AT_ONCE = 128, 2**15, 4096


class Piece(NamedTuple):
    """Some consecutive windows. A token is a place in `rows`."""

    rows: Tensor  # the windows' answers, each once, then their queries
    first: Tensor  # each window's first token, from the longest window to the shortest
    running: list[int]  # for each step of the LSTM, how many windows take it
    wanted: Tensor  # the tokens to predict
    reads: Tensor  # for each token, its row of `lstm_outputs` if it is wanted


def suits(model: Model, data: Dataset) -> bool:
    """Whether `predict_with_shared_rows` can predict this data, and is the faster way."""
    return model.reads_last_output and data.device.type == "cpu" and len(data.windows) >= FEWEST_WINDOWS


@torch.inference_mode()
def predict_with_shared_rows(model: Model, answers: Answers, data: Dataset) -> Tensor:
    """The chance of a right answer for each row of `answers`, and NaN where `data` does not want one."""
    windows, answer_rows = data.windows, np.flatnonzero(answers.answered)
    ends = np.cumsum(windows.length + np.bincount(windows.query_window, minlength=len(windows)))
    pieces = -(-ends[-1] // TOKENS_IN_A_PIECE)
    cuts = np.flatnonzero(np.diff((ends - 1) * pieces // ends[-1])) + 1
    chances = torch.full((len(answers),), torch.nan)
    for numbers in np.split(np.arange(len(windows)), cuts):
        piece = _piece(windows, numbers, answer_rows, answers.siblings)
        logits = [_logits(member.backbone, data, piece) for member in model.members]
        chances[piece.rows[piece.wanted]] = torch.stack(logits).mean(0).sigmoid()
    return chances


def _piece(
    windows: Windows, numbers: np.ndarray, answer_rows: np.ndarray, siblings: np.ndarray | None
) -> Piece:
    first, length = windows.first[numbers], windows.length[numbers]
    unshared = np.maximum(first, np.maximum.accumulate(np.append(0, (first + length)[:-1])))
    answers = ranges(unshared, np.maximum(first + length - unshared, 0))
    first_token = answers.searchsorted(first)
    queries = slice(*windows.query_window.searchsorted([numbers[0], numbers[-1] + 1]))
    rows = np.concatenate([answer_rows[answers], windows.query_row[queries]])

    # For each wanted token: its window, and how many of that window's answers it sees.
    fresh = np.minimum(windows.fresh[numbers], length)
    window, seen = np.arange(len(numbers)).repeat(length - fresh), ranges(fresh, length - fresh)
    scored = windows.is_scored[first[window] + seen]
    window, seen = window[scored], seen[scored]
    wanted = first_token[window] + seen
    if siblings is not None:
        seen -= siblings[rows[wanted]]
    window = np.concatenate([window, windows.query_window[queries] - numbers[0]])
    seen = np.concatenate([seen, windows.query_seen[queries]])
    wanted = np.concatenate([wanted, np.arange(len(answers), len(rows))])

    steps = np.zeros(len(numbers), seen.dtype)
    np.maximum.at(steps, window, seen)
    longest_first = np.argsort(-steps, kind="stable")
    running = len(steps) - np.bincount(steps).cumsum()[:-1]
    step_starts = np.concatenate([[0], 1 + running.cumsum() - running])
    reads = np.zeros(len(rows), np.int64)
    reads[wanted] = (step_starts[seen] + np.argsort(longest_first)[window]) * (seen > 0)
    rows_, first_, wanted_, reads_ = map(torch.from_numpy, (rows, first_token[longest_first], wanted, reads))
    return Piece(rows_, first_, running.tolist(), wanted_, reads_)


def _logits(backbone: Any, data: Dataset, piece: Piece) -> Tensor:
    parts = [data.columns[rows] for rows in piece.rows.split(ROWS_AT_ONCE)]
    embedded = [backbone.embed(steps, None) for steps in parts]
    inputs = torch.cat([part.answer for part in embedded])
    outputs = lstm_outputs(backbone.recurrent.lstm, inputs, piece.first, piece.running)
    logits = [
        backbone.logits(torch.cat([outputs.index_select(0, reads), part.question], 1), steps)
        for steps, part, reads in zip(parts, embedded, piece.reads.split(ROWS_AT_ONCE), strict=True)
    ]
    return torch.cat(logits).index_select(0, piece.wanted)
