"""What mastery learns from a log, and the rules that a live student and a whole log share.

Mastery is a Bayesian filter, with one belief (see belief.py) for each student and concept:

- It starts from the concept's usual level and the ability that the student has shown so far.
- Each answer multiplies it by a likelihood, so answers that are given together count the same in any order.
- Between *steps*, which are runs of answers with one bundle or one time, practice may have moved the skill.
- That drift is never allowed to outweigh the marks: see `bounded`.
- Fading is kept apart from it, as the time since the student last showed that they knew the concept.

The rules use only arithmetic, so the same code serves Python floats and arrays.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from goodfast.features.rasch import STUDENT_PRIOR, chance_of, log_odds_of
from goodfast.teaching.belief import interval, mastery_at, mastery_of_bell

# No concept looks mastered before the student has earned a mark on it.
HIGHEST_START = 0.79
DAY_MS = 86_400_000.0

# A break has passed since an answer after this long. Where times are missing, it takes this many answers.
BREAK_MS, BREAK_ANSWERS = 1_800_000.0, 20
# Until then, the nth repeat of the question counts as REPEAT_WEIGHT / n of an answer.
REPEAT_WEIGHT = 0.25

# A concept is mastered from the first figure up, and a struggle below the second, given enough evidence.
MASTERED, STRUGGLING, FEWEST_TO_JUDGE = 0.8, 0.5, 3
STATUSES = ("not attempted", "struggling", "learning", "mastered")


class Pace(NamedTuple):
    """How a log's students learn and forget. All concepts share these numbers, and all are positive."""

    carry: float = 0.85  # how much of a student's ability so far carries over to a new concept
    spread: float = 0.85  # how far skills lie from where they are expected, in log-odds
    change: float = 0.1  # the odds that a step of practice moves a skill
    growth: float = 0.4  # how far up it then moves, on average
    fade: float = 0.1  # the exponent of the power law by which the odds of a right answer fade


LEAST_PACE, MOST_PACE = Pace(0.05, 0.4, 0.01, 0.02, 0.002), Pace(1.5, 2.5, 3.0, 2.0, 0.8)


def _table(*rows: Any) -> np.ndarray:
    return np.array(rows, np.float32)


@dataclass(frozen=True, eq=False)
class MasteryModel:
    """What mastery learns from a log. It holds nothing about a question or concept that one student answered.

    The tables are indexed by the vocabulary's codes. Row 0 stands for every question or concept that has
    no row of its own, so `MasteryModel()` is the model to use before any log has been seen. Each `weight`
    is the Fisher information behind an estimate, which lets an update weigh new answers against old ones.
    """

    # For each question, the log-odds that an average student answers it correctly; NaN if that is unknown.
    easiness: np.ndarray = field(default_factory=lambda: _table(np.nan))
    easiness_weight: np.ndarray = field(default_factory=lambda: _table(0))
    # For each concept, the mean easiness of its questions.
    typical: np.ndarray = field(default_factory=lambda: _table(0.5))
    typical_weight: np.ndarray = field(default_factory=lambda: _table(0))
    # For each concept: how far above `typical` an average student starts, and the logarithm of how much more
    # often than usual its skill moves.
    learning: np.ndarray = field(default_factory=lambda: _table([-0.1, 0]))
    learning_weight: np.ndarray = field(default_factory=lambda: _table([0, 0]))
    # The logarithms of the fields of `Pace`. With no log, the concepts' own levels are unknown too.
    log_pace: np.ndarray = field(default_factory=lambda: np.log(_table(*Pace(spread=1.3))))
    log_pace_weight: np.ndarray = field(default_factory=lambda: np.zeros(len(Pace()), np.float32))

    @cached_property
    def pace(self) -> Pace:
        """How students learn and forget."""
        return Pace(*np.exp(self.log_pace.astype(np.float64)).clip(LEAST_PACE, MOST_PACE).tolist())

    def of_concepts(self, codes: np.ndarray) -> np.ndarray:
        """[3, concepts]: typical easiness, an average student's starting level, and the relative change."""
        typical, (above, log_change) = lookup(self.typical, codes), lookup(self.learning, codes).T
        return np.stack([typical, typical + above, np.exp(log_change)])

    def arrays(self) -> dict[str, np.ndarray]:
        """Every table by name, for saving. `MasteryModel(**arrays)` restores them."""
        return {table.name: getattr(self, table.name) for table in fields(self)}


def lookup(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The table's value for each code, as float64. A code that the table does not reach gets row 0's."""
    return table[np.where(codes < len(table), codes, 0)].astype(np.float64)


def is_break(gap_ms: Any, answers_between: Any) -> Any:
    """Whether a break has passed since an answer. `gap_ms` is NaN if either time is missing."""
    return (gap_ms >= BREAK_MS) | ((gap_ms != gap_ms) & (answers_between >= BREAK_ANSWERS))


def answer_weight(repeats: Any) -> Any:
    """How much an answer counts, if its question has been answered `repeats` times since the last break."""
    is_first = repeats == 0
    return is_first + (repeats > 0) * REPEAT_WEIGHT / (repeats + is_first)


def ability_so_far(surprise: Any, information: Any) -> Any:
    """A quick estimate of ability, from sums over answers of credit less chance, and of chance's variance."""
    return surprise / (information + STUDENT_PRIOR)


def starting_level(usual_start: Any, ability: Any, pace: Pace) -> Any:
    """The centre of the belief about a student of this ability who has not yet answered on a concept."""
    return usual_start + pace.carry * ability


def starting_mastery(level: Any, pace: Pace) -> Any:
    """The mastery that is shown for a `starting_level`."""
    return np.minimum(mastery_of_bell(level, pace.spread), HIGHEST_START)


def chance_of_moving(change: Any, evidence: Any) -> Any:
    """The chance that a step moved a skill. A step of repeats is less than one answer's `evidence`."""
    rate = change * (evidence + (evidence > 1) * (1 - evidence))
    return rate / (1 + rate)


def bounded(mastery: Any, before: Any, earned: Any, missed: Any) -> Any:
    """Mastery after a step. It rises only if marks were `earned`, and falls only if some were `missed`."""
    free = ((mastery > before) & (earned > 0)) | ((mastery < before) & (missed > 0))
    return free * mastery + (1 - free) * before


def unrecalled_after(unrecalled_ms: Any, gap_ms: Any, credit: Any) -> Any:
    """The time for which a concept has been fading. Full marks show that nothing was lost, and end it."""
    return (unrecalled_ms + gap_ms) * (1 - credit)


def lost_log_odds(unrecalled_ms: Any, pace: Pace) -> Any:
    """How far a level has faded."""
    return pace.fade * np.log1p(unrecalled_ms / DAY_MS)


class Standings(NamedTuple):
    """Where some students stand on some concepts, just after their latest answers on them."""

    belief: np.ndarray  # [levels, pairs], but only for the pairs that have answers
    peak: np.ndarray  # mastery without fading
    answers: np.ndarray
    evidence: np.ndarray  # the answers, with repeats discounted
    last_seen: np.ndarray  # milliseconds, or NaN
    unrecalled_ms: np.ndarray

    def lost(self, pace: Pace, timestamp_ms: float) -> np.ndarray:
        """The log-odds that have faded by a moment. A time of NaN stands for `last_seen`."""
        return lost_log_odds(self.unrecalled_ms + np.fmax(timestamp_ms - self.last_seen, 0), pace)

    def mastery(self, pace: Pace, timestamp_ms: float) -> np.ndarray:
        """Mastery, faded to a moment."""
        return chance_of(log_odds_of(self.peak) - self.lost(pace, timestamp_ms))

    def status_codes(self, mastery: np.ndarray) -> np.ndarray:
        """The index of each one's status in `STATUSES`."""
        judged = self.evidence >= FEWEST_TO_JUDGE
        cases = [self.answers == 0, judged & (mastery < STRUGGLING), judged & (mastery >= MASTERED)]
        return np.select(cases, [0, 1, 3], 2)

    def columns(self, pace: Pace, timestamp_ms: float) -> dict[str, Any]:
        """The columns of a mastery table. `high` does not fade, since nothing may have been forgotten."""
        mastery, attempted = self.mastery(pace, timestamp_ms), self.answers > 0
        low, high = np.zeros(len(mastery)), np.ones(len(mastery))
        lowest, high[attempted] = map(mastery_at, interval(self.belief))
        low[attempted] = chance_of(log_odds_of(lowest) - self.lost(pace, timestamp_ms)[attempted])
        return {
            "mastery": mastery,
            "low": np.minimum(low, mastery),
            "high": np.maximum(high, mastery),
            "answers": self.answers.astype(np.int64),
            "last_seen": as_dates(self.last_seen),
            "status": pd.Categorical.from_codes(self.status_codes(mastery), dtype=_STATUS, validate=False),
        }


_STATUS = pd.CategoricalDtype(STATUSES)


def as_dates(milliseconds: np.ndarray) -> pd.DatetimeIndex:
    """Times in UTC, with NaT for NaN."""
    return pd.DatetimeIndex(milliseconds.round().astype("datetime64[ms]"), tz="UTC")


def per_cent(mastery: float) -> int:
    """Mastery is rounded down, so that 79.6% does not show as the 80% that counts as mastered."""
    return int(100 * mastery + 1e-9)
