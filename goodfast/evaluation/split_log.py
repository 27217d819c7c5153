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

from goodfast.data.log import Log
from goodfast.data.splits import kept_by, scored_by
from goodfast.errors import ArgumentError, DataError
from goodfast.inference.evaluate import require_same_answers
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes
from goodfast.record.hashing import hash_log
from goodfast.splits import Given, Split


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
    from the reading with `options`, and every other reading must give the same answers.
    """

    def __init__(
        self,
        source: Any,
        options: dict[str, Any],
        split: Split,
        protocol: str,
        fold: int | Sequence[int] | None = None,
    ) -> None:
        self.split, self.protocol = split, protocol
        test_source, column = (split.test, split.column) if isinstance(split, Given) else (None, None)
        self._sources = [source] if test_source is None else [source, test_source]
        self._whole = [log_reading_notes(log) for log in self._read_sources(options)]
        self._kept = [kept_by(log, protocol) for log in self._whole]
        self.first = self._under_protocol(self._whole)
        self._readings = {joblib.hash(options): self.first}

        divided = self.first.train
        if column is not None and column not in divided.extra:
            others = {name: value for name, value in options.items() if name != "features"}
            divided = read_log(source, features=[column], **others).select(self._kept[0])
        scored = scored_by(self.first.test, protocol)
        folds = split.divide(divided)
        if test_source is not None and folds[0].test.any():
            raise DataError(f"The column {column!r} marks answers for testing, so name no test log too.")
        self.fold_count = len(folds)
        self.folds = {
            number: replace(
                folds[number], test=folds[number].test & scored if test_source is None else scored
            )
            for number in _chosen(len(folds), fold)
        }
        for number, each in self.folds.items():
            if not each.train.any() or not each.test.any():
                raise DataError(
                    f"Fold {number} has no answers to {'test' if each.train.any() else 'train'} on, under "
                    f"the protocol {protocol}."
                )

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
        log = read_log(self._sources[0], **options)
        return [log, *(read_log(test, schema=log.schema, **options) for test in self._sources[1:])]

    def _under_protocol(self, logs: list[Log]) -> Reading:
        logs = [log.select(kept) for log, kept in zip(logs, self._kept, strict=True)]
        if isinstance(self.split, Given):  # the column of folds is read as a feature, but no model may use it
            features = {name: of for name, of in logs[0].schema.features.items() if name != self.split.column}
            logs = [replace(log, schema=replace(log.schema, features=features)) for log in logs]
        return Reading(logs[0], logs[-1])


def _chosen(count: int, fold: int | Sequence[int] | None) -> list[int]:
    chosen = list(range(count)) if fold is None else as_list(np.asarray(fold).tolist())
    if not chosen or not all(isinstance(number, Integral) and 0 <= int(number) < count for number in chosen):
        raise ArgumentError(f"fold must be from 0 to {count - 1}, not {fold}.")
    return sorted(set(chosen))
