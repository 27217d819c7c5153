"""`tally`'s features: what is known of the question, and running statistics of the student's history."""

from collections.abc import Mapping

import numpy as np

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.base import Features
from goodfast.features.scan import Kind, Scan, latest
from goodfast.models.tally.breaks import SHORTEST_BREAK_MS, breaks
from goodfast.models.tally.easiness import KINDS, SET_KINDS, WEIGHT, Estimates, Evidence
from goodfast.models.tally.extras import extra_features, extra_names
from goodfast.models.tally.new_questions import evidence_by_concept, fit_prior, prior_shift, trust_in_sets

# Each statistic runs over the student's answers overall, on this question, and on each of its concepts.
KEYS: tuple[Kind, ...] = ("student", "question", "concept")

# The statistics, and the rate at which each decays with every answer. A surprise is the answer less the
# question's usual chance. Its moving averages look back over about 2, 8 and 30 answers.
VARIANCE, WINS, LOSSES, SURPRISE, SHORT_RUN, MEDIUM_RUN, LONG_RUN, LAST, PLACE, LAST_DURATION = range(10)
DECAY = np.array([1, 1, 1, 1, 0.6, 0.87, 0.97, 0, 0, 0])
RUNS = slice(SHORT_RUN, LAST)
RUN_SCALE = (2 * np.sqrt(1 - DECAY[RUNS] ** 2)).astype(np.float32)[:, None]  # gives each about unit variance
# Timestamps need double precision, so they have a scan of their own. It keeps a moving sum of the times,
# the sum of its weights, the last time, and whether that was known.
TIME_DECAY = np.array([0.6, 0.6, 0, 0])


def for_each_key(*names: str) -> list[str]:
    """The names of the features that each of these statistics gives."""
    return [f"{name} by {key}" for name in names for key in KEYS]


UNTIMED = [
    *("easiness", "set easiness", "certainty", "set certainty", "audience"),
    *("first attempt", "first attempt if new", "discrimination", "discrimination by ability"),
    *for_each_key("wins", "losses", "surprise", "short run", "medium run", "long run", "last", "steps since"),
]
FROM_DURATIONS = for_each_key("last duration")
FROM_TIMESTAMPS = [*for_each_key("time since", "added by break", "spacing"), "break"]
EASINESS, SET_CERTAINTY = UNTIMED.index("easiness"), UNTIMED.index("set certainty")
TABLES = ("by_question", "by_set", "overall", "trust", "by_concept", "prior")


def feature_names(sizes: Sizes) -> list[str]:
    """The columns of `Tallies.of`. A model has none for a time that its training log lacks."""
    timed = FROM_DURATIONS * sizes.has_elapsed + FROM_TIMESTAMPS * sizes.has_timestamps
    return UNTIMED + timed + extra_names(sizes, KEYS)


class Tallies(Features):
    """The features of `tally`, and the tables of evidence about questions from which some are made."""

    learns_from_everyone = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.has_timestamps, self.has_elapsed = sizes.has_timestamps, sizes.has_elapsed
        # Here a table has a row for each kind of evidence. Code 0 stays empty: it stands for any other id.
        self.by_question = np.zeros((KINDS, sizes.questions))
        self.by_set = np.zeros((SET_KINDS, sizes.concept_sets))
        self.overall = np.zeros(SET_KINDS)
        # These three follow from the others. They say what to expect of a question that has no answers.
        self.trust = np.ones(sizes.concept_sets)
        self.by_concept = np.zeros((SET_KINDS, sizes.concepts))
        self.prior = np.zeros((2, len(sizes.question_features)))

    def tables(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).T.copy() for name in TABLES}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        for name in TABLES:
            setattr(self, name, tables[name].T.copy())

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        evidence = Evidence(answers, new)
        self.overall += evidence.overall()
        self.by_set += evidence.totals(evidence.of_sets, SET_KINDS, self.sizes.concept_sets).T
        self.by_question += evidence.totals(evidence.of_questions, KINDS, self.sizes.questions).T
        self._learn_for_new_questions(answers.vocabulary)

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

    def over(self, answers: Answers) -> np.ndarray:
        return answers.gather(lambda rows: self.of(answers[rows]).astype(np.float16, order="C"))

    def for_training(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        """Each student's own answers are left out of the tables, or the network would learn to find them."""
        evidence = Evidence(answers, new)
        own = evidence.own(evidence.of_sets, SET_KINDS), evidence.own(evidence.of_questions, KINDS)

        def describe(rows: slice) -> np.ndarray:
            part = answers[rows]
            overall, *totals = self._totals(part)
            for total, given in zip(totals, own, strict=True):
                total -= given[:, rows]
                # What is left when nobody else answered is rounding, which still depends on the marks.
                total *= total[WEIGHT] > 1e-3
                np.maximum(total[WEIGHT:SET_KINDS], 0, out=total[WEIGHT:SET_KINDS])
            return self._describe(part, overall, *totals).astype(np.float16, order="C")

        return answers.gather(describe)

    def of(self, answers: Answers) -> np.ndarray:
        overall, of_set, of_question = self._totals(answers)
        if not of_question[WEIGHT].all():
            new = np.flatnonzero(of_question[WEIGHT] == 0)
            of_set[:, new] = self._for_new_questions(answers.vocabulary, answers.concept_set.take(new))
        return self._describe(answers, overall, of_set, of_question)

    def _totals(self, answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        question = answers.question * (answers.question < self.by_question.shape[1])
        concept_set = answers.vocabulary.for_model[1].take(answers.concept_set)
        return self.overall, self.by_set.take(concept_set, 1), self.by_question.take(question, 1)

    def _for_new_questions(self, vocabulary: Vocabulary, sets: np.ndarray) -> np.ndarray:
        """[SET_KINDS, rows]: the evidence about questions that have these sets and no answers."""
        members, nearest = vocabulary.for_model
        evidence = self.by_set.take(nearest.take(sets), 1) * self.trust.take(nearest.take(sets))
        if (unseen := np.flatnonzero(sets >= len(self.trust))).size:
            sets = sets.take(unseen)
            pooled = self.by_concept[:, members[sets]].sum(2) / np.sqrt(vocabulary.set_sizes.take(sets))
            evidence[:, unseen] = np.where(pooled[WEIGHT] > 0, pooled, evidence[:, unseen])
        return evidence

    def _describe(
        self, answers: Answers, overall: np.ndarray, of_set: np.ndarray, of_question: np.ndarray
    ) -> np.ndarray:
        shift = None
        if self.sizes.question_features:
            shift = prior_shift(self.prior, answers.vocabulary.extras, answers.question)
        item, scan = Estimates(overall, of_set, of_question, shift), Scan(answers, KEYS)
        history = scan.per_row(self._tallies(answers, scan, item.chance))
        is_new = history[WINS, 1] + history[LOSSES, 1] == 0
        first_attempt, discrimination = 2 * (item.first_easiness - item.easiness), 2 * item.discrimination
        # The factors bring each feature to about unit size.
        question = [
            *(item.easiness, item.set_easiness, item.certainty, item.set_certainty, 2 * item.audience),
            *(first_attempt, first_attempt * is_new, discrimination, discrimination * history[SURPRISE, 0]),
        ]
        parts = [np.array(question, np.float32), history[WINS:].reshape(-1, len(answers))]
        if self.has_timestamps:
            parts += _time_features(answers, scan)
        if self.sizes.features:
            parts += extra_features(answers, scan, self.sizes)
        return _rounded_to_half(np.concatenate(parts)).T

    def _tallies(self, answers: Answers, scan: Scan, chance: np.ndarray) -> np.ndarray:
        """[statistics, entries], scaled to be features. All are zero for a key that is new."""
        y = answers.correct
        inputs = np.empty((LAST_DURATION + self.has_elapsed, len(y)), np.float32)
        inputs[WINS], inputs[LOSSES], inputs[LAST], inputs[PLACE] = y, 1 - y, 2 * y - 1, answers.position
        inputs[SURPRISE] = inputs[RUNS] = y - chance
        inputs[VARIANCE] = chance * (1 - chance)
        if self.has_elapsed:
            elapsed = np.nan if answers.elapsed_ms is None else answers.elapsed_ms
            inputs[LAST_DURATION] = np.fmax(np.log(np.maximum(elapsed, 0) / 1000 + 2) / 2, 0)

        tallies = scan.before("tallies", inputs, DECAY[: len(inputs)])
        tallies[PLACE] = (answers.seen.take(scan.row) - tallies[PLACE]) * (tallies[LAST] != 0)
        for counts in (tallies[WINS:SURPRISE], tallies[PLACE]):
            np.multiply(np.log(counts + 1), 0.5, out=counts)  # NumPy's log1p is several times as slow
        tallies[RUNS] *= RUN_SCALE
        # This makes the surprise an estimate of ability. The variance is no feature itself.
        tallies[SURPRISE] /= tallies[VARIANCE] + 1
        return tallies


def _time_features(answers: Answers, scan: Scan) -> list[np.ndarray]:
    """The rows of `FROM_TIMESTAMPS`."""
    time = np.full(len(answers), np.nan) if answers.timestamp is None else answers.timestamp
    known, previous = time == time, latest(answers, "timestamp", time)
    away = breaks(answers, previous)
    inputs = np.array([np.where(known, time, 0), known] * 2)
    recent_sum, recent_weight, last, last_known = scan.before("times", inputs, TIME_DECAY)

    # Unless a timestamp marks the question's display, the latest known moment is the previous answer's.
    now, hidden = (answers.asked_at, 0 * away) if answers.timestamps_mark_start else (previous, away)
    # The time since each key: until that moment, until the end of the break, and from the key's earlier
    # answers to its last. The third says how widely practice was spaced, and so how long it will last.
    spans = np.empty((3, len(last)), np.float32)
    spans[0] = now.take(scan.row) - last
    spans[1] = spans[0] + hidden.take(scan.row)
    spans[2] = last - recent_sum / np.maximum(recent_weight, 1)
    scaled = np.fmax(np.log(np.maximum(spans, 0) / 1000 + 2) / 5, 0)  # an unknown span, which is NaN, gives 0
    scaled *= last_known
    scaled[1] -= scaled[0]
    length = np.log1p(away * (2 / SHORTEST_BREAK_MS), dtype=np.float32) / 3
    return [scan.per_row(scaled).reshape(-1, len(answers)), length[None]]


def _rounded_to_half(values: np.ndarray) -> np.ndarray:
    """Round float32 values in place to the digits of float16, in which training holds them.

    NumPy's own conversion takes as long as making the features does.
    """
    bits = values.view(np.uint32)
    bits += (bits >> 13 & 1) + 0xFFF  # ties go to the even side
    bits &= 0xFFFFE000
    return values
