"""`tally`'s features: what is known of the question, and running statistics of the student's history."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.base import Features
from goodfast.features.scan import Scan
from goodfast.models.tally.columns import (
    AGES,
    KEYS,
    OF_NEAR_ANSWERS,
    OF_NEIGHBOURS,
    OF_QUESTION,
    OPEN_TIMING,
    TIMING,
    columns_of,
)
from goodfast.models.tally.company import COMPANY_KINDS
from goodfast.models.tally.counts import SURPRISE, WINS, Counts
from goodfast.models.tally.easiness import ESTIMATE, KINDS, SET_KINDS, WEIGHT, Estimates, Evidence
from goodfast.models.tally.extras import extra_features, extra_names
from goodfast.models.tally.limits import limits_of, sample_of
from goodfast.models.tally.measures import MEASURES, measured
from goodfast.models.tally.near_answers import near_answers
from goodfast.models.tally.neighbours import places_of
from goodfast.models.tally.new_questions import evidence_by_concept, fit_prior, prior_shift, trust_in_sets
from goodfast.models.tally.surroundings import PLACE, SHIFT, USUAL, Shard, Sums, describe
from goodfast.models.tally.timing import SPACING_GAIN, Clock, spacing_of

VALUES_AT_ONCE = 2**16  # they stay in the cache


def feature_names(sizes: Sizes) -> list[str]:
    """The columns of `Tallies.of`. Any ages come last."""
    columns = columns_of(sizes)
    ages = [name for name in columns if name in AGES]
    return [name for name in columns if name not in ages] + extra_names(sizes, KEYS) + ages


class Tallies(Features):
    """The features of `tally`, and the tables of evidence about questions from which some are made.

    Here a table has a row for each kind of evidence. Code 0 stays empty: it stands for any other id.
    """

    learns_from_everyone = True

    @classmethod
    def settle(cls, sizes: Sizes) -> Sizes:
        return replace(sizes, columns=columns_of(sizes))

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        columns = columns_of(sizes)
        self._measures = [name for name in MEASURES if f"usual {name}" in columns]
        self._counts = Counts(columns, self._measures)
        self._has_surroundings, self._has_ages = OF_NEIGHBOURS[0] in columns, AGES[0] in columns
        self._last = self._counts.row_of("last")
        self._spaced_wins = self._counts.row_of("spaced wins") if self._has_ages else None
        self._has_open_timing = OPEN_TIMING[0] in columns
        made = [  # in the order in which `_features` makes them
            *OF_QUESTION,
            *self._counts.names,
            *OF_NEIGHBOURS * self._has_surroundings,
            *(f"usual {name}" for name in self._measures),
            *(TIMING + AGES) * self._has_ages,
            *OPEN_TIMING * self._has_open_timing,
            *extra_names(sizes, KEYS),
            *OF_NEAR_ANSWERS * self._has_surroundings,
        ]
        self._order = np.array([made.index(name) for name in feature_names(sizes)])

        self.by_question = np.zeros((KINDS, sizes.questions))
        self.by_set = np.zeros((SET_KINDS, sizes.concept_sets))
        self.overall = np.zeros(SET_KINDS)
        # These three follow from the others. They say what to expect of a question that has no answers.
        self.trust = np.ones(sizes.concept_sets)
        self.by_concept = np.zeros((SET_KINDS, sizes.concepts))
        self.prior = np.zeros((2, len(sizes.question_features)))
        self.around = np.zeros((COMPANY_KINDS + 2 * len(self._measures), sizes.questions))
        self.place = np.full(sizes.questions, np.nan)  # in the order of the ids
        self.met = np.zeros((2, len(self._order)))  # each feature's least and greatest value in training
        self._saved = ["by_question", "by_set", "overall", "trust", "by_concept", "prior"]
        self._saved += ["around", "place", "met"] * self._has_surroundings
        self._described: tuple[Vocabulary, np.ndarray] | None = None
        self._limits: np.ndarray | None = None

    def tables(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).T.copy() for name in self._saved}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        for name in self._saved:
            setattr(self, name, tables[name].T.copy())
        self._described = None
        self._set_limits()

    def _set_limits(self) -> None:
        if self._has_surroundings:
            self._limits = limits_of(feature_names(self.sizes), self.met, self.overall[WEIGHT])

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        evidence, questions = Evidence(answers, new), self.sizes.questions
        self.overall += evidence.overall()
        self.by_set += evidence.by_set(evidence.values[:SET_KINDS], True, self.sizes.concept_sets)
        self.by_question += evidence.by_question(evidence.values, True, questions)
        self._learn_for_new_questions(answers.vocabulary)
        if self._has_surroundings:
            self.around += Shard(answers, evidence, self._measures, questions).around()
            if np.isnan(self.place[1:]).any():
                self.place = places_of(answers.vocabulary.questions.names[: questions - 1])
            self._described = self._limits = None
            sample = self.of(sample_of(answers))
            self.met = np.stack(
                [np.minimum(self.met[0], sample.min(0)), np.maximum(self.met[1], sample.max(0))]
            )
            self._set_limits()

    def _learn_for_new_questions(self, vocabulary: Vocabulary) -> None:
        members, set_code = vocabulary.for_model
        answered = np.flatnonzero(self.by_question[WEIGHT])
        own, sets = self.by_question[:SET_KINDS, answered], set_code[vocabulary.usual_set[answered]]
        self.trust = trust = trust_in_sets(self.by_set[WEIGHT], own[WEIGHT], sets)
        self.by_concept = evidence_by_concept(self.by_set * trust, members[: len(trust)], self.sizes.concepts)
        if self.sizes.question_features:
            # A new question is compared with a set that it has given nothing to, so these are too.
            others = self.by_set[:, sets] - own
            others *= trust[sets] * (others[WEIGHT] > 0)
            self.prior = fit_prior(vocabulary.extras.numbers_of(answered), own, others, self.overall)

    def for_training(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        """Each student's own answers are left out of the tables, or the network would learn to find them."""
        evidence, described = Evidence(answers, new), None
        own = evidence.own(evidence.of_sets, SET_KINDS), evidence.own(evidence.of_questions, KINDS)
        if self._has_surroundings:
            shard = Shard(answers, evidence, self._measures, self.sizes.questions)
            described = shard.described_by_others(self._sums(), self.place, self.prior)

        def of_rows(rows: slice) -> np.ndarray:
            part = answers[rows]
            of_set, of_question = totals = self._totals(part)
            for total, given in zip(totals, own, strict=True):
                total -= given[:, rows]
                # What is left when nobody else answered is rounding, which still depends on the marks.
                total *= total[WEIGHT] > 1e-3
                np.maximum(total[WEIGHT:SET_KINDS], 0, out=total[WEIGHT:SET_KINDS])
            features = self._features(
                part, of_set, of_question, None if described is None else described[:, rows]
            )
            return features.astype(np.float16, order="C")

        return answers.gather(of_rows)

    def over(self, answers: Answers) -> np.ndarray:
        return answers.gather(lambda rows: self.of(answers[rows]).astype(np.float16, order="C"))

    def of(self, answers: Answers) -> np.ndarray:
        (of_set, of_question), described = self._totals(answers), None
        if not of_question[WEIGHT].all():
            new = np.flatnonzero(of_question[WEIGHT] == 0)
            of_set[:, new] = self._for_new_questions(answers.vocabulary, answers.concept_set.take(new))
        if self._has_surroundings:
            description = self._description(answers.vocabulary)
            described = description.take(answers.question * (answers.question < description.shape[1]), 1)
        return self._features(answers, of_set, of_question, described)

    def _totals(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        question = answers.question * (answers.question < self.sizes.questions)
        concept_set = answers.vocabulary.for_model[1].take(answers.concept_set)
        return self.by_set.take(concept_set, 1), self.by_question.take(question, 1)

    def _sums(self) -> Sums:
        return Sums(self.by_question[[ESTIMATE, WEIGHT]], self.by_set[[ESTIMATE, WEIGHT]], self.around)

    def _description(self, vocabulary: Vocabulary) -> np.ndarray:
        """It is made again only when questions have been listed, since one may join a group."""
        made_for, description = self._described or (None, None)
        if made_for and made_for.usual_set is vocabulary.usual_set and made_for.extras is vocabulary.extras:
            assert description is not None
            return description
        description = describe(self._sums(), self.place, self.prior, vocabulary)
        self._described = vocabulary, description
        return description

    def _for_new_questions(self, vocabulary: Vocabulary, sets: np.ndarray) -> np.ndarray:
        """[SET_KINDS, rows]: the evidence about questions that have these sets and no answers."""
        members, nearest = vocabulary.for_model
        evidence = self.by_set.take(nearest.take(sets), 1) * self.trust.take(nearest.take(sets))
        if (unseen := np.flatnonzero(sets >= len(self.trust))).size:
            sets = sets.take(unseen)
            pooled = self.by_concept[:, members[sets]].sum(2) / np.sqrt(vocabulary.set_sizes.take(sets))
            evidence[:, unseen] = np.where(pooled[WEIGHT] > 0, pooled, evidence[:, unseen])
        return evidence

    def _features(
        self, answers: Answers, of_set: np.ndarray, of_question: np.ndarray, described: np.ndarray | None
    ) -> np.ndarray:
        """float32 [rows, features], given each row's sums of evidence and its question's description."""
        shift = None if described is None else described[SHIFT] / 2
        if self.sizes.question_features:
            of_numbers = prior_shift(self.prior, answers.vocabulary.extras, answers.question)
            shift = of_numbers if shift is None else of_numbers + shift
        item, scan = Estimates(self.overall, of_set, of_question, shift), Scan(answers, KEYS)
        chance, parts, measures, spacing = item.chance, [], {}, None
        if described is not None:
            usual, groups = described[USUAL : (stop := USUAL + len(self._measures))], described[stop:]
            parts += [described[:PLACE], usual]
            if self._measures:
                unusual = measured(answers, self._measures) - usual
                measures = dict(zip(self._measures, np.where(unusual == unusual, unusual, 0), strict=True))
        if self._has_ages:
            timing, ages = Clock(answers, scan).timing_and_ages(self.sizes.has_elapsed)
            parts, spacing = [*parts, timing, ages], spacing_of(ages)
        if self._has_open_timing:
            parts.append(Clock(answers, scan).open_timing())
        if self.sizes.features:
            parts += extra_features(answers, scan, self.sizes)

        history = self._counts.of(answers, scan, chance, measures, spacing)
        surprise, state = history[SURPRISE - WINS], history[self._last, 1]
        if self._has_ages:
            ages -= SPACING_GAIN * history[self._spaced_wins]
        if described is not None:
            parts.append(near_answers(answers, chance, described[PLACE], state, groups))
        first_attempt, discrimination = 2 * (item.first_easiness - item.easiness), 2 * item.discrimination
        # The factors bring each feature to about unit size.
        question = [
            *(item.easiness, item.set_easiness, item.certainty, item.set_certainty, 2 * item.audience),
            *(first_attempt, first_attempt * (state == 0), discrimination, discrimination * surprise[0]),
        ]
        made = np.concatenate([np.array(question, np.float32), history.reshape(-1, len(answers)), *parts])
        return self._finished(made).T

    def _finished(self, made: np.ndarray) -> np.ndarray:
        """The model's own features among those that were made, within their limits and rounded."""
        features = np.empty((len(self._order), made.shape[1]), np.float32)
        step = -(-VALUES_AT_ONCE // max(made.shape[1], 1))
        for some in (slice(start, start + step) for start in range(0, len(features), step)):
            values = made.take(self._order[some], 0, features[some], "clip")
            if self._limits is not None:
                np.maximum(values, self._limits[0, some], out=values)
                np.minimum(values, self._limits[1, some], out=values)
            _round_to_half(values)
        return features


def _round_to_half(values: np.ndarray) -> None:
    """Round float32 values in place to the digits of float16, in which training holds them.

    NumPy's own conversion takes as long as making the features does.
    """
    bits = values.view(np.uint32)
    bits += (bits >> 13 & 1) + 0xFFF  # ties go to the even side
    bits &= 0xFFFFE000
