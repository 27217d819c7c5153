"""The tallies themselves: running statistics of a student's answers overall, by question and by concept."""

from collections.abc import Collection, Mapping

import numpy as np

from goodfast.data.answers import Answers
from goodfast.features.scan import Scan
from goodfast.models.tally.columns import COUNTS, KEYS, LATEST, LIFETIME_COUNTS, for_each_key

# A surprise is the answer less the question's usual chance. Its moving averages look back over about 2, 8
# and 30 answers.
VARIANCE, WINS, LOSSES, SURPRISE, SHORT, MEDIUM, LONG, FURTHER = range(8)
FORM_DECAY = np.array([0.6, 0.87, 0.97])
FORM_SCALE = (2 * np.sqrt(1 - FORM_DECAY**2)).astype(np.float32)[:, None]  # gives each about unit variance
# The sums look back over about 100 answers, so no count grows past that, and an old record can be lived down.
SUM_DECAY = 0.99
LARGEST_SURPRISE = 4.0
RECENT_DECAY, SPACED_DECAY = 0.5, 0.9


class Counts:
    """The statistics that a model's columns need.

    Attributes:
        names: of the features that `of` gives, key by key.
    """

    def __init__(self, columns: Collection[str], measures: Collection[str]) -> None:
        def reads(name: str) -> bool:
            return for_each_key(name)[0] in columns

        self._lifetime, self._spaced = reads(LIFETIME_COUNTS[0]), reads("spaced wins")
        self._last_duration = reads("last duration")
        sums = 1 if self._lifetime else SUM_DECAY
        decay = dict(
            zip(LIFETIME_COUNTS if self._lifetime else COUNTS, [sums] * 3 + [*FORM_DECAY], strict=True)
        )
        decay |= {f"mean {name}": sums for name in measures}
        decay |= {f"recent {name}": RECENT_DECAY for name in measures}
        decay |= {"spaced wins": SPACED_DECAY} if self._spaced else {}
        self._last = 1 + len(decay)
        decay |= dict.fromkeys([*LATEST, *["last duration"] * self._last_duration], 0)
        self.names, self._decay = for_each_key(*decay), np.array([sums, *decay.values()])

    def row_of(self, statistic: str) -> int:
        """Where a statistic is in the result of `of`."""
        return self.names.index(for_each_key(statistic)[0]) // len(KEYS)

    def of(
        self,
        answers: Answers,
        scan: Scan,
        chance: np.ndarray,
        measures: Mapping[str, np.ndarray],
        spacing: np.ndarray | None,
    ) -> np.ndarray:
        """[statistics, keys, rows], each of about unit size. All are zero for a key that is new.

        Args:
            answers: the rows.
            scan: of those rows.
            chance: each question's usual chance of a right answer.
            measures: how far each row's credit or duration is from its question's usual one.
            spacing: how much each row counts as spaced practice.
        """
        y, last, place = answers.correct, self._last, self._last + 1
        means = slice(FURTHER, FURTHER + len(measures))
        inputs = np.empty((len(self._decay), len(y)), np.float32)
        inputs[WINS], inputs[LOSSES], inputs[last], inputs[place] = y, 1 - y, 2 * y - 1, answers.position
        inputs[SURPRISE:FURTHER], inputs[VARIANCE] = y - chance, chance * (1 - chance)
        for row, values in enumerate(measures.values(), FURTHER):
            inputs[row] = inputs[row + len(measures)] = values
        if self._spaced:
            inputs[last - 1] = y * spacing
        if self._last_duration:
            elapsed = np.nan if answers.elapsed_ms is None else answers.elapsed_ms
            inputs[-1] = np.fmax(np.log(np.maximum(elapsed, 0) / 1000 + 2) / 2, 0)

        tallies = scan.before("tallies", inputs, self._decay)
        tallies[place] = (answers.seen.take(scan.row) - tallies[place]) * (tallies[last] != 0)
        if measures:
            tallies[means] /= (tallies[WINS] + tallies[LOSSES] + 1) / 2
        for counts in (tallies[WINS:SURPRISE], tallies[place]):
            np.multiply(np.log(counts + 1), 0.5, out=counts)  # NumPy's log1p is several times as slow
        tallies[SHORT:FURTHER] *= FORM_SCALE
        # This makes the surprise an estimate of ability. The variance is no feature itself.
        tallies[SURPRISE] /= tallies[VARIANCE] + 1
        if not self._lifetime:
            surprises = tallies[SURPRISE:FURTHER]
            np.multiply(np.tanh(surprises / LARGEST_SURPRISE), LARGEST_SURPRISE, out=surprises)
        return scan.per_row(tallies[WINS:])
