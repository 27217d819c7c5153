"""Running statistics of earlier answers. The same code serves a whole log and any number of live students."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from goodfast.data.answers import Answers, first_of_run, opens_run
from goodfast.features.lockstep import Lockstep
from goodfast.features.recurrence import Recurrence

Kind = Literal["student", "question", "concept"]
# A key is 3 × a code, plus 0 for the student as a whole, 1 for a question or 2 for a concept.
NO_QUESTION = 1


class Scan:
    """Groups a student's rows by key, so that statistics can run along each group.

    Each row has one entry for each kind of key in `by`: the student as a whole, the row's question, and each
    of its concepts. Entries are ordered by kind, as in `by`, and then by row. "concept" must come last.

    Attributes:
        row: the row of each entry.
    """

    def __init__(self, answers: Answers, by: Sequence[Kind] = ("student",)) -> None:
        self._answers, self._by = answers, by
        every_row = np.arange(len(answers))
        self.row = np.concatenate([answers.concept_pairs[0] if k == "concept" else every_row for k in by])

        # With the entry in the low half, a plain sort is stable, and many times as fast as an argsort.
        packed = self._keys(lasting=False) << 32 | np.arange(len(self.row))
        packed.sort()
        key, entry = packed >> 32, packed & 0xFFFFFFFF
        row = self.row.take(entry)
        student = answers.student.take(row)
        opens = opens_run(key) | opens_run(student)
        counted = answers.answered.take(row) & (key != NO_QUESTION)

        # Each group has a slot for its starting value, then one for its value after each answered entry.
        filled = np.add(opens, counted, dtype=np.intp).cumsum()
        slot = filled - counted - 1  # of the value before each entry
        heads, answered = opens.nonzero()[0], counted.nonzero()[0]
        starts = slot.take(heads)
        # A slot takes its input from a row, or from the starting values that follow the rows.
        self._source = np.empty(filled[-1] if len(filled) else 0, np.intp)
        self._source[slot.take(answered) + 1] = row.take(answered)
        self._source[starts] = len(answers) + (0 if answers.past is None else np.arange(len(heads)))
        self._answered_entries = entry.take(answered)
        follows = self._source < len(answers)
        self._recurrence = Recurrence(self._source, follows)

        if answers.first_of_bundle is not None:
            slot = slot.take(first_of_run(opens | opens_run(answers.first_of_bundle.take(row))))
        self._slot = np.empty_like(slot)
        self._slot[entry] = slot
        if answers.past is not None:
            grown = answers.vocabulary.questions.is_grown or answers.vocabulary.concepts.is_grown
            keys = self._keys(lasting=True).take(entry.take(heads)) if grown else key.take(heads)
            self._ends = np.concatenate([starts[1:], filled[-1:]]) - 1
            self._stored = _StoredGroups(answers, student.take(heads), keys, self._ends == starts)

    def _keys(self, lasting: bool) -> np.ndarray:
        answers, parts = self._answers, []
        for kind in self._by:
            if kind == "student":
                parts.append(np.zeros(len(answers), np.int64))
                continue
            ids, codes, offset = (
                (answers.vocabulary.questions, answers.question, 1)
                if kind == "question"
                else (answers.vocabulary.concepts, answers.concept_pairs[1], 2)
            )
            parts.append(3 * (ids.lasting_keys(codes) if lasting else codes) + offset)
        return np.concatenate(parts, dtype=np.int64)

    def before(self, name: str, inputs: np.ndarray, decay: np.ndarray) -> np.ndarray:
        """Each entry's statistics as they stood before its row, or before its row's bundle.

        A statistic starts at 0, and each answered row with its key makes it decay × statistic + input. So a
        decay of 1 gives a sum, a decay of 0 the latest input, and any other a moving average.

        Args:
            name: what the statistics are called in a live student's state.
            inputs: [statistics, rows] of finite float32 or float64 values.
            decay: one rate for each statistic. Zeros at the end cost least.

        Returns:
            [statistics, entries], with the dtype of `inputs`.
        """
        live = self._answers.past is not None
        start = self._stored.load(name, inputs) if live else np.zeros((len(inputs), 1), inputs.dtype)
        values = np.concatenate([inputs, start], 1)
        running = max(decay.nonzero()[0].tolist(), default=-1) + 1
        totals = self._recurrence.solve(values[:running], decay[:running].astype(inputs.dtype))

        def at(slots: np.ndarray) -> np.ndarray:
            result = np.empty((len(inputs), len(slots)), inputs.dtype)
            # Any mode but "clip" would copy through a buffer.
            totals.take(self._recurrence.place_of(slots), 1, result[:running], "clip")
            if running < len(inputs):
                values[running:].take(self._source.take(slots), 1, result[running:], "clip")
            return result

        if live:
            self._stored.save(name, at(self._ends))
        return at(self._slot)

    def fold(self, name: str, step: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """As `before`, but more slowly, for one float64 statistic whose recurrence is not linear.

        `step` is given some statistics and the answered entry that follows each, and gives the next ones.
        """
        opens, live = self._source >= len(self._answers), self._answers.past is not None
        lockstep, values = Lockstep(opens), np.zeros(len(opens))
        if live:
            values[opens] = self._stored.load(name, values[None])[0]
        entry = np.zeros(len(opens), np.intp)
        entry[~opens] = self._answered_entries
        values, entry = values[lockstep.items], entry[lockstep.items]
        for old, new in lockstep.pairs():
            values[new] = step(values[old], entry[new])
        values[lockstep.items] = values.copy()
        if live:
            self._stored.save(name, values[None, self._ends])
        return values.take(self._slot)

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """[columns, entries] as [columns, kinds, rows]. A row has the mean over its concepts, or else 0."""
        rows, kinds = len(self._answers), len(self._by)
        if self._by[-1] != "concept" or self._concept_means is None:
            return values.reshape(len(values), kinds, rows)
        single = (kinds - 1) * rows
        means = self._concept_means(np.ascontiguousarray(values[:, single:]))
        return np.concatenate([values[:, :single], means], 1).reshape(len(values), kinds, rows)

    @cached_property
    def _concept_means(self) -> "_RowMeans | None":
        """None if every row has just one concept."""
        row = self._answers.concept_pairs[0]
        count = np.bincount(row, minlength=len(self._answers))
        return None if len(row) == len(count) and count.all() else _RowMeans(count)


class _RowMeans:
    """Averages each row's entries, given how many each row has. A row with none gets 0."""

    def __init__(self, count: np.ndarray) -> None:
        # Adding every row's first entry, then every second one, and so on, is faster than `reduceat`. With
        # the rows that have most entries first, each of those additions is to a slice.
        order = (-count).astype(np.int16 if count.max() < 2**15 else np.intp).argsort(kind="stable")
        first, having = (count.cumsum() - count).take(order), len(count) - np.bincount(count).cumsum()[:-1]
        self._nth = [first[:rows] + nth for nth, rows in enumerate(having.tolist())]
        self._place, self._count = np.empty_like(order), np.maximum(count, 1)
        self._place[order] = np.arange(len(order))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        total = np.zeros((len(values), len(self._count)), values.dtype)
        for entries in self._nth:
            total[:, : len(entries)] += values.take(entries, 1)
        return total.take(self._place, 1) / self._count.astype(values.dtype)


class _StoredGroups:
    """Moves each group's statistics out of and into its student's state.

    A state holds them as two arrays: the sorted keys that the student has answered, and a row for each.
    """

    def __init__(
        self, answers: Answers, student: np.ndarray, keys: np.ndarray, unchanged: np.ndarray
    ) -> None:
        assert answers.past is not None
        self._past = answers.past
        self._order = np.lexsort((keys, unchanged, student))
        self._keys = keys.take(self._order)
        # Each student's groups that have new answers, then those that are only asked about.
        sizes = np.bincount(2 * student + unchanged, minlength=2 * len(self._past.before))
        edges = [0, *sizes.cumsum().tolist()]
        self._spans = [
            (*pair, middle) for pair, middle in zip(pairwise(edges[::2]), edges[1::2], strict=True)
        ]
        self._found: list[tuple[np.ndarray, np.ndarray] | None] = []

    def load(self, name: str, like: np.ndarray) -> np.ndarray:
        """[statistics, groups]: the stored values, and 0 for a key that its student has not answered."""
        values, self._found = np.zeros((len(self._keys), len(like)), like.dtype), []
        for before, (start, stop, _) in zip(self._past.before, self._spans, strict=True):
            if name not in before or start == stop:
                self._found.append(None)
                continue
            stored, keys = before[name + " keys"], self._keys[start:stop]
            place = stored.searchsorted(keys)
            known = stored.take(place, mode="clip") == keys
            np.copyto(values[start:stop], before[name].take(place, 0, mode="clip"), where=known[:, None])
            self._found.append((place, known))
        result = np.empty_like(values)
        result[self._order] = values
        return result.T

    def save(self, name: str, values: np.ndarray) -> None:
        """Store [statistics, groups] of final values. It follows the `load` of the same name."""
        values = values.T.take(self._order, 0)
        for after, found, (start, _, stop) in zip(self._past.after, self._found, self._spans, strict=True):
            if start == stop:
                continue
            keys, rows = self._keys[start:stop], values[start:stop]
            if found is None:
                after[name + " keys"], after[name] = keys.copy(), rows.copy()
                continue
            place, known = found[0][: stop - start], found[1][: stop - start]
            if known.all():
                table = after[name].copy()
            else:
                merged = np.concatenate([after[name + " keys"], keys[~known]])
                order = merged.argsort(kind="stable")
                after[name + " keys"] = merged = merged.take(order)
                table = after[name].take(order, 0, mode="clip")  # the rows of new keys are written next
                place = merged.searchsorted(keys)
            table[place] = rows
            after[name] = table


def latest(answers: Answers, name: str, values: np.ndarray) -> np.ndarray:
    """For each row, the entry of `values` at the last answer that the row may see, or NaN if there is none.

    `name` is what the value is called in a live student's state.
    """
    rows, past = answers.last_seen, answers.past
    if past is None:
        return np.where(rows < 0, np.nan, values.take(rows))
    for student, row in answers.last_answers.items():
        past.after[student][name] = values.item(row)
    stored = np.array([before.get(name, np.nan) for before in past.before])
    return np.where(rows < 0, stored.take(answers.student), values.take(rows))
