import numpy as np
import pandas as pd
import pytest

from goodfast.errors import ArgumentError
from goodfast.tracer import Tracer

START, DAY = pd.Timestamp("2026-01-01", tz="UTC"), pd.Timedelta(days=1)


@pytest.fixture
def tracer():
    return Tracer.pretrained().add_questions(
        pd.DataFrame({"question_id": list("abcd"), "concept_id": "words"})
    )


def days_to_wait(student, **options):
    table = student.due(**options).set_index("question_id")
    return (table.due - table.last_seen) / DAY


def test_spaced_success_waits_longest_and_a_miss_least(tracer):
    student = tracer.student()
    for card, days, last in [
        ("a", [0, 3, 10, 30], 1),
        ("b", [30, 30.001, 30.002, 30.003], 1),
        ("c", [30], 0),
    ]:
        for day in days:
            student.observe(card, last, timestamp=START + day * DAY)
    wait = days_to_wait(student)
    assert wait.index.tolist() == ["c", "b", "a"] and wait["a"] > 5 * wait["b"]
    assert (days_to_wait(student, retention=0.8) > wait).all()
    tracer.retire_questions("c")
    assert student.due().question_id.tolist() == ["b", "a"]


def test_a_students_own_reviews_set_how_soon_they_forget(tracer):
    waits = []
    for remembered in (0.6, 1):
        student, rng = tracer.student(), np.random.default_rng(0)
        for day, chance in [(0, 1), (4, remembered)]:
            for card in range(40):
                student.observe(card, rng.random() < chance, "words", timestamp=START + day * DAY)
        student.observe("a", True, timestamp=START + 5 * DAY)
        waits.append(days_to_wait(student)["a"])
    assert waits[1] > 4 * waits[0]


def test_without_times_nothing_has_a_date(tracer):
    student = tracer.student()
    assert student.due().empty
    student.observe("a", True)
    assert student.due().due.isna().tolist() == [True]
    with pytest.raises(ArgumentError, match="retention is a chance"):
        student.due(90)
