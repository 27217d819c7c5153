"""What the training students show of each question beside its own marks.

That is its neighbours, its company, and its usual credit and duration.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goodfast.data.answers import Answers, opens_run
from goodfast.data.vocabulary import Vocabulary
from goodfast.models.tally.company import COMPANY_KINDS, Company, company_easiness
from goodfast.models.tally.easiness import ESTIMATE, SET_PRIOR, WEIGHT, Evidence
from goodfast.models.tally.measures import measured, summands, usual_values
from goodfast.models.tally.neighbours import shift_from_neighbours
from goodfast.models.tally.new_questions import prior_shift

FOLDS = 5
# The rows of a description: those of `OF_NEIGHBOURS`, the place of the id, the measures, and the groups.
SHIFT, PLACE, USUAL = 0, 4, 5


class Sums(NamedTuple):
    """What a description is made from. Each adds up across answers, and has a column for each code."""

    of_questions: np.ndarray  # the estimate and its weight
    of_sets: np.ndarray  # likewise
    around: np.ndarray  # of each question: its company's kinds, and then the `summands` of the measures


class Shard:
    """What some students' new answers add to the `Sums`.

    Args:
        answers: whole histories, with no unanswered rows.
        evidence: of those answers.
        measures: the names of those that the model reads.
        size: the number of question codes.
    """

    def __init__(self, answers: Answers, evidence: Evidence, measures: Sequence[str], size: int) -> None:
        self._answers, self._evidence, self._size = answers, evidence, size
        self._company, self._measured = (
            Company(answers, evidence, size),
            summands(measured(answers, measures)),
        )

    def around(self, among: np.ndarray | None = None) -> np.ndarray:
        """Their part of `Sums.around`, if only the rows `among` these were there."""
        among = np.ones(len(self._answers), bool) if among is None else among
        of_measures = self._evidence.by_question(self._measured, among, self._size)
        return np.concatenate([self._company.totals(among), of_measures])

    def described_by_others(self, sums: Sums, place: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Each row's description, from `sums` less what a fifth of these students gave, its own among them.

        A student's marks reach a description by many ways, too many to be taken out student by student.
        """
        answers, evidence = self._answers, self._evidence
        fold, of_others = opens_run(answers.student).cumsum() % FOLDS, sums.around - self.around()
        own, result = evidence.values[[ESTIMATE, WEIGHT]], None
        for left_out in (fold == number for number in np.unique(fold)):
            rest = Sums(
                sums.of_questions - evidence.by_question(own, left_out, self._size),
                sums.of_sets - evidence.by_set(own, left_out, sums.of_sets.shape[1]),
                of_others + self.around(~left_out),
            )
            description = describe(rest, place, prior, answers.vocabulary)
            result = np.empty((len(description), len(answers)), np.float32) if result is None else result
            result[:, left_out] = description.take(answers.question[left_out], 1)
        assert result is not None
        return result


def describe(sums: Sums, place: np.ndarray, prior: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """float32 [rows of a description, codes], for every question that the vocabulary has learned of.

    `prior` is what `fit_prior` made of the questions' numbers. The neighbours tell only what those do not.
    """
    count = max(len(vocabulary.usual_set), len(place))

    def for_all(values: np.ndarray, fill: float = 0) -> np.ndarray:
        wider = np.full((*values.shape[:-1], count), fill, values.dtype)
        wider[..., : values.shape[-1]] = values
        return wider

    (estimate, weight), (of_set, set_weight) = for_all(sums.of_questions), sums.of_sets
    weight = weight * (weight > 1e-3)  # less is what rounding leaves when every answer has been taken out
    mean = of_set.sum() / (set_weight.sum() + 1)
    sets = vocabulary.for_model[1].take(for_all(vocabulary.usual_set))
    set_easiness = ((of_set + SET_PRIOR * mean) / (set_weight + SET_PRIOR)).take(sets)
    gain = estimate / np.maximum(weight, 1e-3) - set_easiness
    if prior.size:
        gain -= prior_shift(prior, vocabulary.extras, np.arange(count))

    around, place = for_all(sums.around), for_all(place, np.nan)
    company, groups = (
        company_easiness(around[:COMPANY_KINDS]),
        vocabulary.extras.groups_of(np.arange(count)).T,
    )
    shift = shift_from_neighbours(gain, weight, place, groups, company[0])
    usual_shift = np.full(count, np.sqrt((shift[weight > 0] ** 2).sum() / max(np.count_nonzero(weight), 1)))
    rows = [2 * shift, 2 * usual_shift, *2 * company, place, *usual_values(around[COMPANY_KINDS:]), *groups]
    return np.array(rows, np.float32)
