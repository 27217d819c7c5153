"""What mastery is, and how one answer or a stretch of time changes it.

A student has one *level* on each concept: the log-odds of answering a typical question on that concept
correctly. The rules below act on one concept at a time, so answers on other concepts cannot move it. They
use only arithmetic, so the same code serves Python floats for a live student and arrays for a whole log.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

# Every level lies between -LIMIT and LIMIT, which is a mastery of 0.7% to 99.3%.
LIMIT = 5.0
# A concept starts at no more than 79%, so that none looks mastered before the student has answered on it.
HIGHEST_START = math.log(0.79 / 0.21)
# A gain must stay below LIMIT, or one answer could carry a level past the limit.
GAIN_RANGE = (0.4, 4.0)
FADE_RANGE = (0.002, 0.5)
DAY_MS = 86_400_000.0

# A concept is mastered from the first figure up, and a struggle below the second, given enough answers.
MASTERED, STRUGGLING, FEWEST_TO_JUDGE = 0.8, 0.5, 3
STATUSES = ("not attempted", "struggling", "learning", "mastered")
NORMAL_QUANTILE = 1.645  # `low` and `high` bound a 90% interval
# A student can learn a concept from one answer to the next, so old answers say little of today. However many
# there are, the interval takes them to be worth at most this many.
MOST_EVIDENCE = 10


def _table(*rows: Any) -> np.ndarray:
    return np.array(rows, np.float32)


@dataclass(frozen=True, eq=False)
class MasteryModel:
    """What mastery learns from a log. It holds nothing about any one student.

    The tables are indexed by the vocabulary's codes. Row 0 stands for every question or concept that has
    no row of its own, so `MasteryModel()` is the model to use before any log has been seen. Each `weight`
    is the Fisher information behind an estimate, which lets an update weigh new answers against old ones.
    """

    # For each question, the log-odds that an average student answers it correctly; NaN if nobody has.
    easiness: np.ndarray = field(default_factory=lambda: _table(np.nan))
    easiness_weight: np.ndarray = field(default_factory=lambda: _table(0))
    # For each concept, the mean easiness of its questions.
    typical: np.ndarray = field(default_factory=lambda: _table(0.5))
    # For each concept: how far below or above `typical` a student starts, and the logarithms of the gains
    # from a right and from a wrong answer.
    learning: np.ndarray = field(default_factory=lambda: _table([-0.2, 0.3, -0.3]))
    learning_weight: np.ndarray = field(default_factory=lambda: _table([0, 0, 0]))
    # The exponent of the forgetting curve, and its weight.
    fade: np.ndarray = field(default_factory=lambda: _table(0.04, 0))

    @property
    def fade_rate(self) -> float:
        """The exponent of the power law by which mastery fades."""
        return float(self.fade[0])

    def of_concepts(self, codes: np.ndarray) -> np.ndarray:
        """[4, concepts]: each one's typical easiness, starting level, and gains when right and wrong."""
        typical = rows_of(self.typical, codes).astype(np.float64)
        learning = rows_of(self.learning, codes).astype(np.float64).T
        start = np.clip(typical + learning[0], 1 - LIMIT, HIGHEST_START)
        return np.stack([typical, start, *np.exp(learning[1:]).clip(*GAIN_RANGE)])

    def arrays(self) -> dict[str, np.ndarray]:
        """Every table by name, for saving. `MasteryModel(**arrays)` restores them."""
        return {table.name: getattr(self, table.name) for table in fields(self)}


def rows_of(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The table's row for each code, and row 0 for a code that the table does not reach."""
    return table[np.where(codes < len(table), codes, 0)]


def allowance(easiness: Any, typical: Any) -> Any:
    """How much of a question's easiness above a typical one is allowed for, in log-odds.

    Half is, because most questions' easiness rests on few answers. On validation students, allowing for all
    of it predicted later answers worse.
    """
    return 0.5 * (easiness - typical)


def share_forgotten(gap_ms: Any, fade_rate: Any) -> Any:
    """The share of a level's height above its lower limit that is lost in `gap_ms` without practice."""
    return 1 - (1 + gap_ms / DAY_MS) ** -fade_rate


def faded(level: Any, forgotten: Any) -> Any:
    """The level after the share `forgotten` has been lost."""
    return level - (level + LIMIT) * forgotten


def level_after(
    level: Any, earlier: Any, forgotten: Any, offset: Any, correct: Any, right_gain: Any, wrong_gain: Any
) -> Any:
    """The level after one more answer on a concept.

    Args:
        level: The level just after the previous answer on this concept.
        earlier: How many answers the student has already given on it.
        forgotten: `share_forgotten` since the previous answer.
        offset: The `allowance` for the question.
        correct: 1 or 0.
        right_gain: The concept's step size for a right answer.
        wrong_gain: Its step size for a wrong answer.

    A right answer shows that nothing was forgotten, so it adds to the level as it was before fading. A wrong
    answer subtracts from the faded level. Each step is proportional to how surprising the answer was, and
    neither can be negative. That is why a right answer never lowers mastery and a wrong one never raises it,
    whether mastery is read with fading or without.
    """
    now = faded(level, forgotten)
    chance = 1 / (1 + math.e ** -(now + offset))
    # Early answers say the most. Later ones keep some weight, because the student goes on changing.
    weight = (0.3 + 2.8 / (4 + earlier)) / LIMIT
    if_right = level + right_gain * weight * (1 - chance) * (LIMIT - level)
    if_wrong = now - wrong_gain * weight * chance * (LIMIT + now)
    return correct * if_right + (1 - correct) * if_wrong


def forgotten_by(timestamp_ms: float, last_seen: np.ndarray, fade_rate: float) -> np.ndarray:
    """`share_forgotten` between each `last_seen` and a moment. It is 0 where either time is NaN."""
    return share_forgotten(np.fmax(timestamp_ms - last_seen, 0), fade_rate)


def status_codes(mastery: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For each mastery and its number of answers, the index of its status in `STATUSES`."""
    judged = answers >= FEWEST_TO_JUDGE
    return np.select(
        [answers == 0, judged & (mastery < STRUGGLING), judged & (mastery >= MASTERED)], [0, 1, 3], 2
    )


def mastery_columns(
    level: np.ndarray, answers: np.ndarray, last_seen: np.ndarray, timestamp_ms: float, fade_rate: float
) -> dict[str, Any]:
    """The columns of a mastery table, faded to `timestamp_ms` unless that is NaN."""
    forgotten = forgotten_by(timestamp_ms, last_seen, fade_rate)
    mastery = expit(faded(level, forgotten))
    # Wilson's interval. With no answers it runs from 0 to 1.
    count = (1 - forgotten) * MOST_EVIDENCE * answers / (answers + MOST_EVIDENCE)
    square = NORMAL_QUANTILE**2
    centre = (count * mastery + square / 2) / (count + square)
    half = NORMAL_QUANTILE * np.sqrt(count * mastery * (1 - mastery) + square / 4) / (count + square)
    return {
        "mastery": mastery,
        "low": (centre - half).clip(min=0),
        "high": (centre + half).clip(max=1),
        "answers": answers.astype(np.int64),
        "last_seen": pd.DatetimeIndex(last_seen.round().astype("datetime64[ms]"), tz="UTC"),
        "status": pd.Categorical.from_codes(status_codes(mastery, answers), pd.Index(STATUSES)),
    }
