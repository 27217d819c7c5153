"""`tally`'s features: what is known of the question, and running statistics of the student's history."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.base import Features
from goodfast.features.breaks import SHORTEST_BREAK_MS, breaks
from goodfast.features.easiness import KINDS, SET_KINDS, WEIGHT, Estimates, Evidence
from goodfast.features.extras import extra_features, extra_names
from goodfast.features.new_questions import evidence_by_concept, fit_prior, prior_shift, trust_in_sets
from goodfast.features.scan import Kind, Scan, latest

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


def feature_names(sizes: Sizes) -> list[str]:
    """The columns of `Tallies.of`. A model has none for a time that its training log lacks."""
    timed = FROM_DURATIONS * sizes.has_elapsed + FROM_TIMESTAMPS * sizes.has_timestamps
    return UNTIMED + timed + extra_names(sizes, KEYS)


class Tallies(Features):
    """The features of `tally`, and the tables of evidence about questions from which some are made."""

    learns_from_everyone = True

    by_question: Tensor
    by_set: Tensor
    overall: Tensor
    # These three follow from the others. They say what to expect of a question that has no answers.
    trust: Tensor
    by_concept: Tensor
    prior: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.sizes, self.has_timestamps, self.has_elapsed = sizes, sizes.has_timestamps, sizes.has_elapsed
        # Row 0 stays empty: it stands for any id that was not trained on.
        self.register_buffer("by_question", torch.zeros(sizes.questions, KINDS, dtype=torch.float64))
        self.register_buffer("by_set", torch.zeros(sizes.concept_sets, SET_KINDS, dtype=torch.float64))
        self.register_buffer("overall", torch.zeros(SET_KINDS, dtype=torch.float64))
        self.register_buffer("trust", torch.ones(sizes.concept_sets, dtype=torch.float64))
        self.register_buffer("by_concept", torch.zeros(sizes.concepts, SET_KINDS, dtype=torch.float64))
        self.register_buffer("prior", torch.zeros(len(sizes.question_features), 2, dtype=torch.float64))
        self.register_load_state_dict_post_hook(Tallies._drop_host_tables)

    @cached_property
    def _host_tables(self) -> SimpleNamespace:
        """The buffers with one row for each kind of evidence, so that no prediction copies from a GPU."""
        return SimpleNamespace(
            **{n: np.ascontiguousarray(t.cpu().numpy().T) for n, t in self.named_buffers()}
        )

    def _drop_host_tables(self, *_: object) -> None:
        vars(self).pop("_host_tables", None)

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        evidence = Evidence(answers, new)
        for table, added in (
            (self.overall, evidence.overall()),
            (self.by_set, evidence.totals(evidence.of_sets, SET_KINDS, len(self.by_set))),
            (self.by_question, evidence.totals(evidence.of_questions, KINDS, len(self.by_question))),
        ):
            table += torch.from_numpy(added).to(table.device)
        self._drop_host_tables()
        self._learn_for_new_questions(answers.vocabulary)
        self._drop_host_tables()

    def _learn_for_new_questions(self, vocabulary: Vocabulary) -> None:
        tables, (members, set_code) = self._host_tables, vocabulary.for_model
        answered = np.flatnonzero(tables.by_question[WEIGHT])
        own, sets = tables.by_question[:SET_KINDS, answered], set_code[vocabulary.usual_set[answered]]
        trust = trust_in_sets(tables.by_set[WEIGHT], own[WEIGHT], sets)
        by_concept = evidence_by_concept(tables.by_set * trust, members[: len(trust)], len(self.by_concept))
        self.trust.copy_(torch.from_numpy(trust))
        self.by_concept.copy_(torch.from_numpy(by_concept.T))
        if self.sizes.question_features:
            # A new question is compared with a set that it has given nothing to, so these are too.
            others = tables.by_set[:, sets] - own
            others *= trust[sets] * (others[WEIGHT] > 0)
            prior = fit_prior(vocabulary.extras.numbers_of(answered), own, others, tables.overall)
            self.prior.copy_(torch.from_numpy(prior.T))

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
            return self._describe(part, overall, *totals)

        return answers.gather(describe)

    def of(self, answers: Answers) -> np.ndarray:
        overall, of_set, of_question = self._totals(answers)
        if not of_question[WEIGHT].all():
            new = np.flatnonzero(of_question[WEIGHT] == 0)
            of_set[:, new] = self._for_new_questions(answers.vocabulary, answers.concept_set.take(new))
        return self._describe(answers, overall, of_set, of_question)

    def _totals(self, answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tables = self._host_tables
        question = answers.question * (answers.question < tables.by_question.shape[1])
        concept_set = answers.vocabulary.for_model[1].take(answers.concept_set)
        return tables.overall, tables.by_set.take(concept_set, 1), tables.by_question.take(question, 1)

    def _for_new_questions(self, vocabulary: Vocabulary, sets: np.ndarray) -> np.ndarray:
        """[SET_KINDS, rows]: the evidence about questions that have these sets and no answers."""
        tables, (members, nearest) = self._host_tables, vocabulary.for_model
        evidence = tables.by_set.take(nearest.take(sets), 1) * tables.trust.take(nearest.take(sets))
        if (unseen := np.flatnonzero(sets >= len(tables.trust))).size:
            sets = sets.take(unseen)
            pooled = tables.by_concept[:, members[sets]].sum(2) / np.sqrt(vocabulary.set_sizes.take(sets))
            evidence[:, unseen] = np.where(pooled[WEIGHT] > 0, pooled, evidence[:, unseen])
        return evidence

    def _describe(
        self, answers: Answers, overall: np.ndarray, of_set: np.ndarray, of_question: np.ndarray
    ) -> np.ndarray:
        shift = None
        if self.sizes.question_features:
            shift = prior_shift(self._host_tables.prior, answers.vocabulary.extras, answers.question)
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
        return _as_half(np.concatenate(parts))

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


def _as_half(features: np.ndarray) -> np.ndarray:
    """[features, rows] as float16 [rows, features]. Torch converts all but a few rows faster than NumPy."""
    if features.shape[1] <= 64:
        return features.T.astype(np.float16, order="C")
    return np.ascontiguousarray(torch.from_numpy(features).half().numpy().T)
