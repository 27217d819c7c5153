"""`tally`'s running features: counts, surprises and gaps over a student's whole history."""

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features import easiness
from goodfast.features.base import Features
from goodfast.features.scan import Scan, latest

# What is kept for each key, with its decay. A surprise is the answer less the question's usual chance.
ANSWERS, WINS, SURPRISE, VARIANCE, RECENT, LATELY, LONG_RUN, LAST, PLACE, TIME, TIMED = range(11)
DECAY = np.array([1, 1, 1, 1, 0.6, 0.87, 0.97, 0, 0, 0, 0])
KEYS = 3  # the student overall, this question, and the mean over its concepts
EACH = 8
EASINESS = 0  # the column of the question's easiness, on the logit scale
UNTIMED = 3 + KEYS * EACH
GAPS = KEYS  # after those, in a model with timestamps: the time since each key


class Tallies(Features):
    by_question: Tensor
    by_set: Tensor
    overall: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.timed = sizes.has_timestamps
        # Summed evidence. Row 0 stays empty: it stands for any id that was not trained on.
        self.register_buffer("by_question", torch.zeros(sizes.questions, 2, dtype=torch.float64))
        self.register_buffer("by_set", torch.zeros(sizes.concept_sets, 2, dtype=torch.float64))
        self.register_buffer("overall", torch.zeros(2, dtype=torch.float64))

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        given = easiness.evidence(answers)
        added = given if new.all() else given * new[:, None]
        for table, codes in ((self.by_question, answers.question), (self.by_set, answers.concept_set)):
            table += torch.from_numpy(easiness.totals(codes, added, len(table))).to(table.device)
        self.overall += torch.from_numpy(added.sum(0, dtype=np.float64)).to(self.overall.device)

    def for_training(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        given = easiness.evidence(answers)

        def without_own(rows: slice) -> np.ndarray:
            # A training student's features must not hold their own answers, or the model learns to find them.
            part = answers[rows]
            own = [
                easiness.own_totals(part.student, codes, given[rows])
                for codes in (part.concept_set, part.question)
            ]
            of_set, of_question = (total - mine for total, mine in zip(self._totals(part), own, strict=True))
            for left in (of_set, of_question):
                left[left[:, 1] < 1e-3] = 0
            return self._describe(part, of_set, of_question)

        return answers.gather(without_own)

    def of(self, answers: Answers) -> np.ndarray:
        return self._describe(answers, *self._totals(answers))

    def _totals(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        question = np.where(answers.question < len(self.by_question), answers.question, 0)
        concept_set = answers.vocabulary.for_model[1][answers.concept_set]
        return _rows_of(self.by_set, concept_set), _rows_of(self.by_question, question)

    def _describe(self, answers: Answers, of_set: np.ndarray, of_question: np.ndarray) -> np.ndarray:
        item = easiness.estimate(self.overall.cpu().numpy(), of_set, of_question)
        chance, y = expit(item[EASINESS]), answers.correct
        inputs = [np.ones(len(y)), y, y - chance, chance * (1 - chance), *[y - chance] * 3, 2 * y - 1]
        inputs.append(answers.position)
        now = None
        if self.timed:
            time = np.full(len(y), np.nan) if answers.timestamp is None else answers.timestamp
            inputs += [np.nan_to_num(time), ~np.isnan(time)]
            # Unless a timestamp marks the question's display, the latest known time is the last answer's.
            now = answers.asked_at if answers.timestamps_mark_start else latest(answers, "timestamp", time)

        scan = Scan(answers, by=("student", "question", "concept"))
        s = scan.before("tallies", np.array(inputs), DECAY[: len(inputs)])
        described = _features(s, answers.seen.take(scan.row), None if now is None else now.take(scan.row))
        return np.concatenate([item, scan.per_row(described).reshape(-1, len(y))], dtype=np.float16).T


def _rows_of(table: Tensor, codes: np.ndarray) -> np.ndarray:
    """Only these rows leave a GPU."""
    return table.index_select(0, torch.as_tensor(codes, device=table.device)).cpu().numpy()


def _features(s: np.ndarray, place: np.ndarray, now: np.ndarray | None) -> np.ndarray:
    """Each key's features, all zero for a key that has not come up before."""
    gaps = [] if now is None else [np.nan_to_num((now - s[TIME]).clip(min=0) / 1000 + 1) * s[TIMED]]
    s = s[:TIME].astype(np.float32)
    rows = [
        np.log1p(s[WINS]) / 2,
        np.log1p(s[ANSWERS] - s[WINS]) / 2,
        s[SURPRISE] / (s[VARIANCE] + 1),
        *(s[kind] * np.float32(2 * (1 - DECAY[kind] ** 2) ** 0.5) for kind in (RECENT, LATELY, LONG_RUN)),
        s[LAST],
        np.log1p((place - s[PLACE]) * (s[ANSWERS] > 0), dtype=np.float32) / 2,
        *(np.log1p(gap, dtype=np.float32) / 5 for gap in gaps),
    ]
    return np.stack(rows)
