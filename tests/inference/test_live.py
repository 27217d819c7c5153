"""Many students' stored states, advanced together."""

import math
from functools import cache

import numpy as np
import pytest

from goodfast import KnowledgeTracer, cores, simulate
from goodfast.data.events import Candidates, Event
from goodfast.data.log_events import events_of
from goodfast.errors import ArgumentError, DataError
from goodfast.inference.bulk import predict
from goodfast.inference.live.advance import advance
from goodfast.inference.live.state import StudentState, following

LOG = simulate(40, 24, questions=12, concepts=3)


@cache
def trained(backbone):
    options = {"epochs": 1, "window": 8, "device": "cpu", "progress": False}
    return KnowledgeTracer(backbone, timestamps="start", **options).fit(LOG)


def history(number):
    """Each student meets other unknown ids, and in another order. Some answers come in bundles."""
    rows = LOG[LOG.user_id == f"s{number + 1}"].reset_index(drop=True)
    step = rows.index.to_series()
    novel = ((step * (number + 1)) % 5).astype(str)
    return rows.assign(
        question_id=rows.question_id.mask(step % 3 == 0, "new " + novel),
        concept_id=rows.concept_id.mask(step % 4 == number % 4, "ratios;new " + novel),
        bundle_id=(step // 3).where(step // 3 % 3 == number % 3),
    )


@pytest.mark.parametrize("backbone", ["tally", "das3h", "best_lr", "akt"])
def test_students_advanced_together_through_stored_states_equal_the_log(backbone, monkeypatch):
    tracer, tables = trained(backbone), [history(number) for number in range(5)]
    answers = [events_of(tracer.read(table, keep_ids=True)) for table in tables]
    want = [tracer.predict_proba(table) for table in tables]
    monkeypatch.setitem(predict.TOKENS_AT_ONCE, "cpu", 30)  # so that a call takes several passes
    states, rng = [None] * 5, np.random.default_rng(0)
    for _ in range(9):
        requests, stops = [], []
        for state, events in zip(states, answers, strict=True):
            start = state.count if state else 0
            stops.append(stop := min(start + rng.integers(5), len(events) - 1))
            coming = events[stop]
            asked = Candidates(
                [coming.question] * 2, [coming.concepts] * 2, coming.timestamp, coming.bundle_id
            )
            requests.append((state, events[start:stop], asked if rng.random() < 0.8 else None))
        states, chances = advance(tracer.fitted, requests)
        for got, expected, stop, request in zip(chances, want, stops, requests, strict=True):
            np.testing.assert_allclose(got, [expected[stop]] * 2 if request[2] else [], atol=1e-4)
        states = [StudentState.from_bytes(state.to_bytes()) for state in states]
    assert min(stops) > 8


@pytest.mark.parametrize("backbone", ["tally", "akt"])
def test_more_candidates_than_fit_in_a_pass(backbone, monkeypatch):
    tracer, questions = trained(backbone), [f"q{n % 12 + 1}" for n in range(50)]
    students = [tracer.student(history(number)) for number in range(2)]
    want = tracer.predict_class(students, questions)
    monkeypatch.setitem(predict.TOKENS_AT_ONCE, "cpu", 16)
    monkeypatch.setattr(cores, "available_cores", lambda: 2)  # each student's pass then has a thread
    np.testing.assert_allclose(tracer.predict_class(students, questions), want, atol=1e-5)
    np.testing.assert_allclose(students[0].predict(questions), want[0], atol=1e-5)


@pytest.mark.parametrize("backbone", ["tally", "akt"])
def test_a_state_does_not_grow_with_the_answers_and_is_never_changed(backbone):
    fitted = trained(backbone).fitted
    events = [Event(f"q{n % 12 + 1}", (), n % 2, 1.7e12 + 9000 * n) for n in range(4000)]
    (short,), _ = advance(fitted, [(None, events[:40], None)])
    stored = short.to_bytes()
    (long,), _ = advance(fitted, [(short, events[40:], None)])
    assert long.count == 4000 and long.nbytes == short.nbytes and short.to_bytes() == stored
    assert len(long.to_bytes()) < len(stored) + 20


@pytest.mark.parametrize(
    ("timestamp", "record_id", "fits"),
    [
        (5, "8", True),
        (5, "6", False),
        (4, "8", False),
        (6, "1", True),
        (math.nan, None, True),
        (6, "x", False),
    ],
)
def test_a_state_knows_which_answers_are_late(timestamp, record_id, fits):
    (state,), _ = advance(trained("tally").fitted, [(None, [Event("q1", (), 1, 5.0, record_id="7")], None)])
    assert (following(state, [Event("q2", (), 1, timestamp, record_id=record_id)]) is not None) == fits


def test_another_models_state_and_damaged_bytes_are_refused():
    (state,), _ = advance(trained("tally").fitted, [(None, [Event("q1", (), 1)], None)])
    with pytest.raises(ArgumentError, match="another model"):
        advance(trained("best_lr").fitted, [(state, [], Candidates(["q1"]))])
    for damaged in (b"", state.to_bytes()[:-9]):
        with pytest.raises(DataError, match="not a student's state"):
            StudentState.from_bytes(damaged)
