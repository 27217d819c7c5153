"""DAS3H (Choffin, Popineau, Bourda and Vie 2019), with no student term, as in Gervet et al. 2020."""

import numpy as np
import pandas as pd

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers, Carry
from goodfast.data.sizes import Sizes
from goodfast.features.scan import before
from goodfast.models.logistic import ConceptCounts, Logistic, Term, Weights, concept_term, question_term

SPANS_MS = 3_600_000.0 * np.array([1, 24, 7 * 24, 30 * 24])
NEVER = -1e18  # the clock before a student's first timestamp


def _clocks(answers: Answers, carry: Carry) -> tuple[np.ndarray, np.ndarray]:
    """When each row was answered, and where its windows end. Without a timestamp, no time passes."""
    start = carry.get("clock", NEVER)
    stamp = np.full(len(answers), NEVER) if answers.timestamp is None else np.fmax(answers.timestamp, NEVER)
    stamps = pd.Series(np.where(answers.answered, stamp, NEVER).clip(min=start))
    clock = stamps.groupby(answers.student).cummax()
    previous = clock.groupby(answers.student).shift(fill_value=start).to_numpy()
    carry["clock"] = clock.to_numpy().max(initial=start)
    return clock.to_numpy(), np.maximum(previous, stamp) if answers.timestamps_mark_start else previous


class WindowCounts(ConceptCounts):
    """For each concept, ψ(wins) and ψ(attempts) over all time, then in the last hour, day, week and month."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.timed = sizes.has_timestamps

    def count(
        self, answers: Answers, rows: np.ndarray, concept: np.ndarray, carry: Carry | None
    ) -> np.ndarray:
        ever = super().count(answers, rows, concept, carry)
        if not self.timed:
            return ever
        carry = {} if carry is None else carry
        clock, end = _clocks(answers, carry)
        key = answers.student[rows].astype(np.int64) << 24 | concept  # small enough to be an exact float
        # Complex numbers sort by their real part, then their imaginary one: here by key, then by time.
        done = answers.answered[rows]
        old_events, old_wins = carry.get("recent", (np.empty(0, complex), np.empty(0, np.int8)))
        events = np.append(old_events, (key + 1j * clock[rows])[done])
        order = np.argsort(events, kind="stable")
        events, won = events[order], np.append(old_wins, answers.correct[rows][done])[order]
        recent = events.imag >= carry["clock"] - SPANS_MS[-1]
        carry["recent"] = events[recent], won[recent]

        carried = np.searchsorted(old_events.real, key, "right") - np.searchsorted(old_events.real, key)
        earlier = before(key, done, np.ones((1, len(key))), np.ones(1))[0].astype(np.int64)
        stop = np.searchsorted(events.real, key) + carried + earlier
        wins, columns = np.append(0, won.cumsum()), [ever]
        for span in SPANS_MS:
            start = np.minimum(np.searchsorted(events, key + 1j * (end[rows] - span)), stop)
            columns += [wins[stop] - wins[start], stop - start]
        return np.column_stack(columns)


class DAS3H(Logistic):
    """Logistic: question difficulty, and each concept's wins and attempts in five windows of time."""

    features = WindowCounts

    def __init__(self, sizes: Sizes, own_head: bool) -> None:
        super().__init__(sizes, own_head)
        self.question = Weights(sizes.questions, 1)
        self.concept = Weights(sizes.concepts, 3 + 2 * len(SPANS_MS) * sizes.has_timestamps)

    @classmethod
    def caveat(cls, sizes: Sizes) -> str:
        return "" if sizes.has_timestamps else "no timestamps: the all-time window only"

    def terms(self, steps: Steps) -> list[Term]:
        return [question_term(self.question, steps), concept_term(self.concept, steps, steps.features)]


BACKBONE = DAS3H
