"""Live prediction with a recurrent model, which keeps hidden states in place of a window of answers.

Windows overlap by half, so each answer belongs to two: the one that predicts now, and the one that will take
over from it. A student keeps the LSTM's state for both, and no answer is ever encoded again.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from goodfast.batching.batch import step_columns
from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers
from goodfast.models.base import LiveNetwork
from goodfast.models.tally.lstm import Run


def predict_from_hidden_states(
    networks: Sequence[LiveNetwork],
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
    steps = step_columns(answers, features)
    width = answers.concepts.shape[1]
    steps["concepts"] = answers.vocabulary.for_model[0][answers.concept_set, :width]
    if any(new > window for new, _ in sizes):  # earlier answers are in no window, and reach only the features
        ends = np.cumsum([new + asked for new, asked in sizes])
        needed = [
            np.arange(end - asked - min(new, window), end)
            for (new, asked), end in zip(sizes, ends, strict=True)
        ]
        steps = {name: column[np.concatenate(needed)] for name, column in steps.items()}

    queries: list[int] = []  # their rows
    stops, row = [], 0  # where each student's answers end
    for new, asked in sizes:
        stops.append(row := row + min(new, window))
        queries += range(row, row := row + asked)
    rows, asked_by = np.array(queries, np.intp), [asked for _, asked in sizes]

    logits = np.zeros(len(rows))
    for member, network in enumerate(networks):
        question, answer = network.embed(steps)
        name, runs, edges = f"hidden states {member}", [], [0]
        for before, count, (new, _), stop in zip(
            answers.past.before, answers.past.counts.tolist(), sizes, stops, strict=True
        ):
            for start in _window_starts(count + new, window):
                if start >= count:
                    runs.append(Run(stop - (length := count + new - start), length, network.lstm.start))
                else:
                    runs.append(
                        Run(stop - new, new, before[name][_window_starts(count, window).index(start)])
                    )
            edges.append(len(runs))
        states = network.lstm.final_states(answer, runs)
        for student, (new, _) in enumerate(sizes):
            if new:
                answers.past.after[student][name] = np.array(states[edges[student] : edges[student + 1]])
        if len(rows):
            output = np.array([states[edge][0] for edge in edges[:-1]]).repeat(asked_by, 0)
            logits += network.logits(output, question.take(rows, 0), steps["features"].take(rows, 0))
    chances, row = expit(logits / len(networks)), 0
    return [chances[row : (row := row + asked)] for asked in asked_by]


def _window_starts(count: int, window: int) -> tuple[int, ...]:
    """Where the window starts that predicts after `count` answers and, if it differs, the next window."""
    now, later = window_start(count, window), window_start(count + window // 2, window)
    return (now,) if now == later else (now, later)
