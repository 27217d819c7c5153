"""The same raw rows make the same history and predictions by every way in, or are refused by every way."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError, DataError

START, LATER = 1_700_000_040_000, 1_700_010_000_000  # START is a whole minute
FIELDS = "question_id", "correct", "concept_id", "timestamp", "elapsed_ms", "record_id", "bundle_id", "credit"
ASKED = ["q1", "q2", "new"]
# Another student's times rise, so that no draw looks like a file that lists the newest answer first.
OTHER = [{"user_id": "other", "question_id": "q1", "correct": 1, "timestamp": START + n} for n in (1, 2)]

TIMES = [None, START, START + 1500, START + 1700, START + 4_000_123, "2023-11-14T23:14:01.500+01:00"]
ODD = [
    {"elapsed_ms": -1},
    {"elapsed_ms": "a while"},
    {"elapsed_ms": "0:01:30"},
    {"record_id": "NA"},
    {"record_id": "an id"},
    {"question_id": " =1+1 "},
    {"timestamp": str(START // 1000 + 2)},
]
IMPOSSIBLE = [
    {"correct": 2},
    {"credit": 1.5},
    {"timestamp": "noon"},
    {"timestamp": 1e25},
    {"concept_id": ";".join(f"c{n}" for n in range(65))},
]
CHOICES = {
    "question_id": ["q1", "q2", "new"],
    "correct": [0, 1],
    "concept_id": [None, None, "ratios", "graphs;a new one"],
    "timestamp": TIMES,
    "elapsed_ms": [None, 1234.5, 0.1],
    "record_id": [None, None, None, 1, 2, 3, 10],
    "bundle_id": [None, None, "a", "b"],
    "credit": [None, 0.1, 1],
}


@st.composite
def raw_rows(draw):
    """One student's rows as they arrive: late, tied, bundled and odd, and often near copies of another."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))

    def pick(options):
        return options[rng.integers(len(options))]

    absent = dict.fromkeys(name for name in FIELDS[2:] if rng.random() < 0.3)
    rows = []
    for _ in range(draw(st.integers(1, 24).map(lambda size: 25 - size))):
        row = {name: pick(options) for name, options in CHOICES.items()} | absent
        if rows and rng.random() < 0.4:
            row = pick(rows) | {name: row[name] for name in FIELDS if rng.random() < 0.1}
        rows.append(row | (pick(ODD) if rng.random() < 0.1 else {}))
    rows[-1] |= pick(IMPOSSIBLE) if rng.random() < 0.15 else {}
    return rows


def outcome(student):
    """The history less its ids, and what follows from it, also for a further question of each bundle."""
    history = [(*event[:5], event.credit) for event in student._events]
    chances = [student.predict(ASKED, timestamp=LATER, bundle_id=bundle) for bundle in (None, "a", "b")]
    return repr(history), np.array(chances)


def table_of(rows):
    return pd.DataFrame([*OTHER, *(row | {"user_id": "s"} for row in rows)], dtype=object)


def from_log(tracer, source):
    log = tracer.read(source, keep_ids=True).of_student("s")
    student = tracer.student(log)
    if log.bundle is None or log.bundle_id[-1] == "":
        asked = pd.DataFrame({"user_id": "s", "question_id": ASKED, "timestamp": LATER})
        if isinstance(source, pd.DataFrame):
            in_bulk = tracer.predict_proba(pd.concat([source, asked.astype(object)]))[-len(ASKED) :]
            np.testing.assert_allclose(student.predict(ASKED, timestamp=LATER), in_bulk, atol=1e-4)
    return outcome(student)


def by_frame(tracer, rows, folder):
    return from_log(tracer, table_of(rows))


def by_csv(tracer, rows, folder):
    table_of(rows).to_csv(folder / "log.csv", index=False)
    return from_log(tracer, folder / "log.csv")


def by_observe(tracer, rows, folder):
    student = tracer.student()
    for number, row in enumerate(rows):
        student.observe(*map(row.get, FIELDS[:5]), **{name: row[name] for name in FIELDS[5:]})
        if number % 2:
            student.predict("q1")
        if number % 5 == 4:
            student = tracer.load_student(json.loads(json.dumps(student.state(), allow_nan=False)))
    return outcome(student)


WAYS = [by_csv, by_observe]


@pytest.fixture(scope="module")
def tracer():
    log = simulate(60, 20, questions=12)
    log["credit"] = np.where(log["correct"], 1, np.random.default_rng(0).random(len(log)))
    return KnowledgeTracer(epochs=2, members=1, window=8, device="cpu", progress=False).fit(log)


def attempt(way, *arguments):
    with suppress(DataError, ArgumentError):
        return way(*arguments)
    return "refused", np.nan


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(raw_rows())
def test_every_way_in_gives_the_same_history_and_predictions(tracer, tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("ways")
    history, chances = attempt(by_frame, tracer, rows, folder)
    assert (history == "refused") == any(odd.items() <= rows[-1].items() for odd in IMPOSSIBLE)
    for way in WAYS:
        own_history, own_chances = attempt(way, tracer, rows, folder)
        assert own_history == history, way.__name__
        np.testing.assert_allclose(own_chances, chances, atol=1e-4, err_msg=way.__name__)
