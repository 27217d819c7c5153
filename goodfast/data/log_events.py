"""A log's rows as live answers."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.data.answers import opens_run
from goodfast.data.events import Event
from goodfast.data.groups import in_runs, like_previous
from goodfast.data.log import Log
from goodfast.data.order import Place
from goodfast.data.vocabulary import Vocabulary, set_names


def events_of(log: Log, vocabulary: Vocabulary | None = None) -> list[Event]:
    """A log's rows, which keep their order if they arrive so. They have ids under `keep_ids=True`.

    A row with no answer is a void one. With a `vocabulary`, questions are named as that model looks them up.
    """
    names = log.questions.to_numpy(object) if vocabulary is None else vocabulary.question_names(log)
    events = list(
        map(
            Event,
            names[log.question].tolist(),
            map(set_names(log).__getitem__, log.concept_set.tolist()),
            log.correct.tolist(),
            _numbers(log.timestamp, len(log)),
            _numbers(log.elapsed_ms, len(log)),
            _record_ids(log),
            _bundle_ids(log),
            _features(log),
            _numbers(log.credit, len(log)),
        )
    )
    starts = np.flatnonzero(opens_run(log.student)).tolist() if log.record_id is not None else []
    for start, stop in pairwise([*starts, len(log)]):
        if not Place().after(event for event in events[start:stop] if event.correct >= 0)[1]:
            events[start:stop] = [event._replace(keeps_order=True) for event in events[start:stop]]
    return events


def _numbers(column: np.ndarray | None, size: int) -> list[float]:
    if column is None:
        return [math.nan] * size
    if column.dtype == np.float32:  # by way of text, so that 0.1 does not become 0.10000000149
        column = pa.array(column).cast(pa.string()).cast(pa.float64()).to_numpy()
    return column.tolist()


def _record_ids(log: Log) -> list[Any]:
    """Where unmerged rows share a record id and a question, only the first answer keeps the id."""
    if log.record_id is None:
        return [None] * len(log)
    keys = pd.DataFrame({"student": log.student, "question": log.question, "record": log.record_id})
    taken = keys.iloc[np.argsort(~log.answered, kind="stable")].duplicated().sort_index().to_numpy()
    return np.where(taken | (log.record_id == ""), np.array(None), log.record_id).tolist()


def _bundle_ids(log: Log) -> list[str | None]:
    """The source's own ids, if they alone made the bundles."""
    if log.bundle_id is not None and log.schema.repeats != "together":
        return [name or None for name in log.bundle_id.tolist()]
    if log.bundle is None:
        return [None] * len(log)
    shared = in_runs(like_previous(log.student, log.bundle)).tolist()
    return [
        f"bundle {n} of the log" if own else None for n, own in zip(log.bundle.tolist(), shared, strict=True)
    ]


def _features(log: Log) -> list[dict[str, float | str] | None]:
    columns = {
        name: _numbers(values, len(log)) if isinstance(values, np.ndarray) else values.tolist()
        for name, values in log.extra.items()
        if name in log.schema.features
    }
    rows = (zip(columns, values, strict=True) for values in zip(*columns.values(), strict=True))
    return [{name: v for name, v in row if v == v} or None for row in rows] or [None] * len(log)
