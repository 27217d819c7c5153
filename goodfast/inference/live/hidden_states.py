"""Live prediction with the default model, which keeps hidden states in place of a window of answers.

Windows overlap by half, so each answer belongs to two: the one that predicts now, and the one that will take
over from it. A student keeps the LSTM's state for both, and no answer is ever encoded again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers
from goodfast.models.tally.lstm import LSTM
from goodfast.models.tally.numpy_form import Inputs, NumpyTally, chances_from


class Run(NamedTuple):
    """Some consecutive rows of input, and the state [2, width] that they follow, if any."""

    first: int
    length: int
    state: np.ndarray | None


def predict_from_hidden_states(
    networks: Sequence[NumpyTally],
    window: int,
    answers: Answers,
    features: np.ndarray,
    sizes: Sequence[tuple[int, int]],
) -> list[np.ndarray]:
    """Bring each student's hidden states in `answers.past` up to date, and predict that student's queries.

    Args:
        networks: one for each member of the model.
        window: the model's window size.
        answers: each student's new answers, then their queries.
        features: what the model's `Features.of` gives for them.
        sizes: how many new answers and how many queries each student has.

    Returns:
        float64 chances of a right answer, for each student.
    """
    assert answers.past is not None
    inputs = Inputs.of(answers, features)
    if any(new > window for new, _ in sizes):  # earlier answers are in no window, and reach only the features
        ends = np.cumsum([new + asked for new, asked in sizes])
        needed = [
            np.arange(end - asked - min(new, window), end)
            for (new, asked), end in zip(sizes, ends, strict=True)
        ]
        inputs = inputs.take(np.concatenate(needed))

    queries: list[int] = []  # their rows
    stops, row = [], 0  # where each student's answers end
    for new, asked in sizes:
        stops.append(row := row + min(new, window))
        queries += range(row, row := row + asked)
    rows, asked_by = np.array(queries, np.intp), [asked for _, asked in sizes]

    logits = np.zeros(len(rows))
    for member, network in enumerate(networks):
        question, answer = network.embed(inputs)
        name, runs, edges = f"hidden states {member}", [], [0]
        for before, count, (new, _), stop in zip(
            answers.past.before, answers.past.counts.tolist(), sizes, stops, strict=True
        ):
            for start in _window_starts(count + new, window):
                if start >= count:
                    runs.append(Run(stop - (length := count + new - start), length, None))
                else:
                    runs.append(
                        Run(stop - new, new, before[name][_window_starts(count, window).index(start)])
                    )
            edges.append(len(runs))
        states = _final_states(network.lstm, answer, runs)
        for student, (new, _) in enumerate(sizes):
            if new:
                answers.past.after[student][name] = np.array(states[edges[student] : edges[student + 1]])
        if len(rows):
            output = np.array([states[edge][0] for edge in edges[:-1]]).repeat(asked_by, 0)
            logits += network.logits(output, question.take(rows, 0), inputs.features[rows])
    chances, row = chances_from(logits / len(networks)), 0
    return [chances[row : (row := row + asked)] for asked in asked_by]


def _window_starts(count: int, window: int) -> tuple[int, ...]:
    """Where the window starts that predicts after `count` answers and, if it differs, the next window."""
    now, later = window_start(count, window), window_start(count + window // 2, window)
    return (now,) if now == later else (now, later)


def _final_states(lstm: LSTM, inputs: np.ndarray, runs: list[Run]) -> list[np.ndarray]:
    """The state at the end of each run through `inputs`."""
    longest_first = sorted(range(len(runs)), key=lambda number: -runs[number].length)
    firsts, lengths, starts = zip(*(runs[number] for number in longest_first), strict=True)
    states = np.zeros((2, len(runs), lstm.width), np.float32)
    for place, start in enumerate(starts):
        if start is not None:
            states[:, place] = start
    running: list[int] = []
    for count in range(len(runs), 0, -1):
        running += [count] * (lengths[count - 1] - len(running))
    if running:
        lstm.run(inputs, np.array(firsts), running, states)
    by_run = dict(zip(longest_first, states.swapaxes(0, 1), strict=True))
    return [by_run[number] for number in range(len(runs))]
