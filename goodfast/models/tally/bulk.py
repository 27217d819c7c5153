"""Predicts whole histories with the NumPy form. Windows overlap, but only the LSTM meets an answer twice."""

from collections.abc import Sequence

import numpy as np

from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers, opens_run
from goodfast.data.blocks import student_blocks
from goodfast.features.base import Features
from goodfast.models.tally.numpy_form import Inputs, NumpyTally, chances_from

# Each step of the LSTM has a fixed cost, in which threads take turns, and many windows repay it. Many more
# would leave the cache.
PIECE_ROWS = 32_000


def predict_students(
    networks: Sequence[NumpyTally], window: int, answers: Answers, features: Features, wanted: np.ndarray
) -> np.ndarray:
    """The float32 chance of a right answer for each wanted row, in order. It uses the calling thread alone.

    Args:
        networks: one for each member of the model.
        window: the model's window size.
        answers: whole students.
        features: the model's.
        wanted: whether to predict each row.
    """
    pieces = (rows for rows in student_blocks(answers.student, PIECE_ROWS) if wanted[rows].any())
    chances = [_predict_piece(networks, window, answers[rows], features, wanted[rows]) for rows in pieces]
    return np.concatenate([np.empty(0, np.float32), *chances])


def _predict_piece(
    networks: Sequence[NumpyTally], window: int, answers: Answers, features: Features, wanted: np.ndarray
) -> np.ndarray:
    inputs, rows = Inputs.of(answers, features.of(answers)), np.flatnonzero(wanted)
    first, running, reads = _lay_out(answers, rows, window)
    asked = slice(None) if wanted.all() else rows
    answered = slice(None) if answers.answered.all() else answers.answered
    logits = np.zeros(len(rows), np.float32)
    for network in networks:
        question, answer = network.embed(inputs)
        outputs = np.empty((1 + sum(running), network.lstm.width), np.float32)
        outputs[0], states = 0, np.zeros((2, len(first), network.lstm.width), np.float32)
        network.lstm.run(answer[answered], first, running, states, outputs[1:])
        logits += network.logits(outputs.take(reads, 0), question[asked], inputs.features[asked])
    return chances_from(logits / len(networks))


def _lay_out(answers: Answers, rows: np.ndarray, window: int) -> tuple[np.ndarray, list[int], np.ndarray]:
    """The windows that these rows are predicted from, longest first.

    Returns:
        Each window's first answer; how many windows take each step of the LSTM; and the output that each
        row reads, counting from 1, or 0 if the row sees no answer.
    """
    seen = answers.seen.take(rows)
    start = window_start(seen, window)
    opens = opens_run(answers.student.take(rows)) | opens_run(start)
    heads, steps = np.flatnonzero(opens), seen - start
    first = (answers.answer_index.take(rows) - answers.position.take(rows) + start).take(heads)
    length = np.maximum.reduceat(steps, heads)
    longest_first = np.argsort(-length, kind="stable")
    running = len(length) - np.bincount(length).cumsum()[:-1]
    step_starts = np.concatenate([[0], 1 + running.cumsum() - running])
    reads = (step_starts.take(steps) + longest_first.argsort().take(opens.cumsum() - 1)) * (steps > 0)
    return first.take(longest_first), running.tolist(), reads
