"""DAS3H (Choffin, Popineau, Bourda and Vie 2019), with no student term, as in Gervet et al. 2020."""

from dataclasses import replace

import numpy as np
import pandas as pd

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.scan import Scan, latest
from goodfast.models.logistic import ConceptCounts, Logistic, Term, concept_term, question_term

SPANS_MS = 3_600_000.0 * np.array([1, 24, 7 * 24, 30 * 24])
NEVER = -1e18  # the clock before a student's first timestamp
NO_ANSWERS = np.empty((0, 3))  # a live student's answers of the last month: concept, time and correctness


def _clocks(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """When each row was answered, and when its windows of time end. Without a timestamp, no time passes."""
    clock = np.full(len(answers), NEVER)
    if answers.timestamp is not None:
        np.fmax(answers.timestamp, NEVER, out=clock, where=answers.answered)
    if answers.past is not None:
        stored = np.array([before.get("clock", NEVER) for before in answers.past.before])
        clock = np.maximum(clock, stored[answers.student])
    clock = pd.Series(clock).groupby(answers.student).cummax().to_numpy()
    previous = np.fmax(latest(answers, "clock", clock), NEVER)
    return clock, np.fmax(previous, answers.asked_at) if answers.timestamps_mark_start else previous


def _with_stored(answers: Answers, student: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Live students' stored answers, then the `new` ones; and whose each is. Stores those still in reach."""
    if (past := answers.past) is None:
        return student, new
    stored = [before.get("recent", NO_ANSWERS) for before in past.before]
    for number in answers.last_answers:
        own = np.concatenate([stored[number], new[student == number]])
        past.after[number]["recent"] = own[own[:, 1] >= past.after[number]["clock"] - SPANS_MS[-1]]
    owner = np.repeat(np.arange(len(stored)), [len(own) for own in stored])
    return np.concatenate([owner, student]), np.concatenate([*stored, new])


class WindowCounts(ConceptCounts):
    """For each concept, ψ(wins) and ψ(attempts) over all time, then in the last hour, day, week and month."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.timed = sizes.has_timestamps

    def count(self, answers: Answers) -> np.ndarray:
        ever = super().count(answers)
        if not self.timed:
            return ever
        (rows, concept), (clock, end) = answers.concept_pairs, _clocks(answers)
        asker, concept, done = (
            answers.student[rows],
            answers.vocabulary.concepts.lasting_keys(concept),
            answers.answered[rows],
        )
        new = np.column_stack([concept, clock[rows], answers.correct[rows]])[done]
        owner, given = _with_stored(answers, asker[done], new)

        # Number each pair of a student and a concept. Complex numbers sort by their real part and then their
        # imaginary one, so `sorted_times` is ordered by that number and then by time.
        pairs = np.concatenate([owner + 1j * given[:, 0], asker + 1j * concept])
        group, asked = np.split(pd.factorize(pairs)[0], [len(given)])
        order = np.argsort(group, kind="stable")
        sorted_times, wins = (group + 1j * given[:, 1])[order], np.append(0, given[order, 2].cumsum())
        # A row sees all its group's stored answers, and those of the new ones that come before its bundle.
        stored = np.bincount(group[: len(given) - len(new)], minlength=len(pairs))[asked]
        earlier = Scan(replace(answers, past=None), ["concept"]).before(
            "", np.ones((1, len(answers))), np.ones(1)
        )
        stop = np.searchsorted(group[order], asked) + stored + earlier[0].astype(np.int64)
        columns = [ever]
        for span in SPANS_MS:
            start = np.minimum(np.searchsorted(sorted_times, asked + 1j * (end[rows] - span)), stop)
            columns += [wins[stop] - wins[start], stop - start]
        return np.column_stack(columns)


class DAS3H(Logistic):
    """Logistic: question difficulty, and each concept's wins and attempts in five windows of time."""

    features = WindowCounts

    def __init__(self, sizes: Sizes, own_head: bool, *, penalty: float = 1.0) -> None:
        super().__init__(sizes, own_head, penalty)
        self.question = self.coefficients(1, "questions")
        self.concept = self.coefficients(3 + 2 * len(SPANS_MS) * sizes.has_timestamps, "concepts")

    @classmethod
    def caveat(cls, sizes: Sizes) -> str:
        return "" if sizes.has_timestamps else "no timestamps: the all-time window only"

    def terms(self, steps: Steps) -> list[Term]:
        return [question_term(self.question, steps), concept_term(self.concept, steps, steps.features)]


BACKBONE = DAS3H
