"""Reads a log for each model in a comparison, and divides it once for all of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from goodfast.data.copied_students import find_copied_students, twins_across
from goodfast.data.log import Log
from goodfast.data.repeats import find_repeats
from goodfast.data.schema import ColumnSchema
from goodfast.data.splits import kept_by, scored_by
from goodfast.errors import ArgumentError, DataError
from goodfast.inference.evaluate import require_same_answers
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes
from goodfast.record.hashing import hash_log
from goodfast.record.overlap import overlap_of
from goodfast.record.record import TrainingRecord
from goodfast.splits import Fold, Given, Split

EXACT_IN_FLOAT32 = 2**24


def as_list(value: Any) -> list[Any]:
    """The values of an argument that may be None, one value or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def named_logs(logs: Any) -> dict[str, Any]:
    """A name for each log. A file goes by its name, or by its whole path if another has that name too."""
    if isinstance(logs, Mapping):
        named = {str(name): log for name, log in logs.items()}
    else:
        logs = as_list(logs)
        paths = {i: Path(log) for i, log in enumerate(logs) if isinstance(log, str | os.PathLike)}
        names = [paths[i].resolve().name if i in paths else f"log {i + 1}" for i in range(len(logs))]
        named = {
            name if names.count(name) == 1 else str(paths.get(i, name)): logs[i]
            for i, name in enumerate(names)
        }
    if not named:
        raise ArgumentError("At least one log is needed.")
    return named


@dataclass(frozen=True, eq=False)
class Reading:
    """A log as one model reads it, cut down to the answers that the protocol uses."""

    train: Log
    test: Log  # the same object, unless the split names a test log

    @cached_property
    def fingerprints(self) -> list[str]:
        """Hashes of everything in the two logs that a model can read."""
        logs = [self.train] if self.test is self.train else [self.train, self.test]
        return [hash_log(log, with_marks=True) for log in logs]


class SplitLog:
    """One log under a protocol and a split.

    Models may read the log with different options, such as another concept column. The folds are made
    from the reading with `options`, and every other reading must give the same answers. A row that any
    of the `other_options` reads as a repeat is one for all.

    Attributes:
        first: that reading.
        folds: the chosen folds by number. Their `test` holds only the answers that are scored.
        repeats: for each fold, the tested answers that are repeats. Only some protocols score them.
        trained, unsure: how many answers of a test log are left out as trained on, or as possibly so.
    """

    def __init__(
        self,
        source: Any,
        options: dict[str, Any],
        split: Split,
        protocol: str,
        fold: int | Sequence[int] | None = None,
        trained_on: str | None = None,
        other_options: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.split, self.protocol, self._options = split, protocol, options
        test_source, column = (split.test, split.column) if isinstance(split, Given) else (None, None)
        if trained_on is not None and test_source is None:
            raise ArgumentError("trained_on says which answers of a test log are new, so it needs one.")
        self._sources = [source] if test_source is None else [source, test_source]
        self._whole = [log_reading_notes(log) for log in self._read_sources(options)]
        self._kept = [kept_by(log, protocol) for log in self._whole]
        self.first = self._under_protocol(self._whole)
        self._readings = {joblib.hash(options): self.first}
        self._copies = find_copied_students(self._whole[0])
        self._for_training: dict[tuple[float, float], dict[int, Fold]] = {}

        divided = self.first.train
        if column is not None and column not in divided.extra:
            divided = self._with_column(0, column)
        folds = split.divide(divided, self._copies)
        self.fold_count, self.trained, self.unsure = len(folds), 0, 0
        if test_source is not None:
            if folds[0].test.any():
                raise DataError(f"The column {column!r} marks answers for testing, so name no test log too.")
            new = self._new_in_test_log(trained_on)
            folds = [replace(each, test=new) for each in folds]

        repeat = np.any([self.read(each).test.repeat for each in (options, *other_options)], 0)
        scored = scored_by(replace(self.first.test, repeat=repeat), protocol)
        if protocol != "full":  # its authors score repeats, so they are counted under any reading
            repeat = find_repeats(self._whole[-1])[self._kept[-1]] & scored
        chosen = {number: folds[number] for number in _chosen(len(folds), fold)}
        self.folds = {number: replace(each, test=each.test & scored) for number, each in chosen.items()}
        self.repeats = {number: each.test & repeat for number, each in chosen.items()}
        for number, each in self.folds.items():
            if not each.train.any() or not each.test.any():
                raise DataError(
                    f"Fold {number} has no answers to {'test' if each.train.any() else 'train'} on, under "
                    f"the protocol {protocol}."
                )

    def _new_in_test_log(self, trained_on: str | None) -> np.ndarray:
        """A test log may hold whole histories, whose first answers are those of the training log."""
        overlap, kept = (
            overlap_of(TrainingRecord().plus(self._whole[0]), self._whole[1], trained_on),
            self._kept[1],
        )
        self.trained, self.unsure = int(overlap.trained[kept].sum()), int(overlap.unsure[kept].sum())
        if kept.any() and not overlap.new[kept].any():
            raise DataError(
                f"All {kept.sum():,} answers of the test log are in the training log too, or may be. If "
                "these are other students under the same ids, pass --trained-on none "
                '(trained_on="none" in Python).'
            )
        return overlap.new[kept]

    def for_training(self, validation_share: float, train_share: float = 1) -> dict[int, Fold]:
        """The folds with their validation answers, and with only a `train_share` of their other students."""
        key, log = (validation_share, train_share), self.first.train
        if key not in self._for_training:
            validated = {n: f.validated(log, validation_share, self._copies) for n, f in self.folds.items()}
            self._for_training[key] = {n: _thinned(f, log, train_share) for n, f in validated.items()}
        return self._for_training[key]

    @cached_property
    def tested(self) -> np.ndarray:
        """For each answer of the test log, whether any fold scores it."""
        return np.any([fold.test for fold in self.folds.values()], 0)

    @cached_property
    def repeat_count(self) -> int:
        """How many repeats the folds test."""
        return int(np.any(list(self.repeats.values()), 0).sum())

    @cached_property
    def divided_twins(self) -> int:
        """How many tested students have a copy of themselves, under another id, in training."""
        train, test = self.first.train, self.first.test
        if test is not train:
            return twins_across(*self._whole)
        counts = [
            self._copies.divided(train.student[f.train], test.student[f.test]) for f in self.folds.values()
        ]
        # Either each student is tested in one fold, or every fold tests the same students.
        tests = [np.count_nonzero(fold.test) for fold in self.folds.values()]
        return sum(counts) if sum(tests) == self.tested.sum() else max(counts)

    @cached_property
    def rows(self) -> np.ndarray:
        """For each answer of the test log, its row in the source, from 0. A merged one has its first."""
        whole, rows = self._whole[-1], np.arange(len(self._whole[-1]))
        answers, first_rows = np.unique(whole.answer_of_row, return_index=True)
        rows[answers[answers >= 0]] = first_rows[answers >= 0]
        return rows[self._kept[-1]]

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if one was given."""
        return self._options.get("decimal")

    def column(self, name: str) -> pd.Categorical:
        """For each answer of the test log, its cell in this column of the source, as text."""
        log = self.first.test
        if name == "concept_id":
            sets = [";".join(log.concepts[codes[codes >= 0]]) or None for codes in log.concept_sets]
            return pd.Categorical(np.array(sets, object)[log.concept_set])
        ids = {"user_id": (log.student, log.students), "question_id": (log.question, log.questions)}
        if name in ids:
            return pd.Categorical.from_codes(*ids[name])
        if name not in log.extra:
            # As numbers, the cells would be rounded to float32, and the units 1.1 and 1.10 would be one.
            as_text = {name: ColumnSchema(name, holds_text=True)}
            schema = self._whole[-1].schema
            log = self._with_column(-1, name, schema=replace(schema, features=schema.features | as_text))
        values = log.extra[name]
        if isinstance(values, pd.Categorical):
            return values
        if (np.abs(values) >= EXACT_IN_FLOAT32).any():
            raise ArgumentError(
                f"{name!r} was read as a feature, which rounds such large numbers. Slice by a copy of it."
            )
        codes, numbers = pd.factorize(values)
        return pd.Categorical.from_codes(codes, [np.format_float_positional(n, trim="-") for n in numbers])

    def _with_column(self, which: int, name: str, **options: Any) -> Log:
        """The training or the test log, read again with this further column."""
        log = self._read(self._sources[which], self._options | options | {"features": [name]})
        require_same_answers(log, self._whole[which])
        if name not in log.extra:
            raise DataError(f"The log was read without its column {name!r}. Give its file or table.")
        return log.select(self._kept[which])

    def read(self, options: dict[str, Any]) -> Reading:
        """The log as these reading options give it."""
        key = joblib.hash(options)
        if key not in self._readings:
            logs = self._read_sources(options)
            for log, first in zip(logs, self._whole, strict=True):
                require_same_answers(log, first)
            self._readings[key] = self._under_protocol(logs)
        return self._readings[key]

    def _read_sources(self, options: dict[str, Any]) -> list[Log]:
        log = self._read(self._sources[0], options)
        return [log, *(self._read(test, options | {"schema": log.schema}) for test in self._sources[1:])]

    def _read(self, source: Any, options: dict[str, Any]) -> Log:
        log = read_log(source, **options)
        if self.protocol == "pykt" and log.format == "assist2017" and not isinstance(source, Log):
            every_action: dict[str, Any] = {"format": "assist2017-actions"}  # which is what pyKT scores
            return read_log(source, **options | every_action)
        return log

    def _under_protocol(self, logs: list[Log]) -> Reading:
        logs = [log.select(kept) for log, kept in zip(logs, self._kept, strict=True)]
        if isinstance(self.split, Given):  # the column of folds is read as a feature, but no model may use it
            features = {name: of for name, of in logs[0].schema.features.items() if name != self.split.column}
            logs = [replace(log, schema=replace(log.schema, features=features)) for log in logs]
        return Reading(logs[0], logs[-1])


def _thinned(fold: Fold, log: Log, share: float) -> Fold:
    """The fold with a share of its training and validation students. A larger share holds a smaller one's."""
    order = np.random.default_rng([fold.seed, 1]).permutation(len(log.students))

    def thinned(rows: np.ndarray) -> np.ndarray:
        students = order[np.isin(order, log.student[rows])]
        return rows & np.isin(log.student, students[: max(round(share * len(students)), 1)])

    if share == 1:
        return fold
    validation = None if fold.validation is None else thinned(fold.validation)
    return replace(fold, train=thinned(fold.train), validation=validation)


def _chosen(count: int, fold: int | Sequence[int] | None) -> list[int]:
    chosen = list(range(count)) if fold is None else as_list(np.asarray(fold).tolist())
    if not chosen or not all(isinstance(number, Integral) and 0 <= int(number) < count for number in chosen):
        raise ArgumentError(f"fold must be from 0 to {count - 1}, not {fold}.")
    return sorted(set(chosen))
