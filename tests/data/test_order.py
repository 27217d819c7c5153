"""What puts a student's answers in order. In the tables here, the right order is q1, q2, q3."""

import math
import random

import pytest

from goodfast.data.events import Event
from goodfast.data.order import Place, in_order
from goodfast.inference.live.state import StudentState, following
from tests.io.logs import answers, read_rows

HEADER = "user_id,question_id,correct"


@pytest.mark.parametrize(
    ("names", "cells", "ordered_by"),
    [
        ("order", ["10", "9", "8"], ["order"]),
        ("log_id", ["10", "9", "8"], ["log_id"]),
        ("log_id", ["10.0", "9.0", "8.0"], ["log_id"]),
        ("order,log_id", ["3,1", "2,2", "1,3"], ["order"]),
        ("date,order", ["2024-01-31,1", "2024-01-30,3", "2024-01-30,2"], ["date", "order"]),
        ("date,order_id", ["2024-01-31,3", "2024-01-31,2", "2024-01-31,1"], ["date", "order_id"]),
        ("date", ["2024-01-31", "2024-01-30", "2024-01-30"], ["date"]),
        ("time_done", [f"11500060{n}123456" for n in (3, 2, 1)], ["time_done"]),
    ],
)
def test_a_log_that_is_stored_newest_first_is_turned_round(names, cells, ordered_by):
    log = read_rows(f"{HEADER},{names}", *(f"a,q{3 - i},1,{cell}" for i, cell in enumerate(cells)))
    assert [row[1] for row in answers(log)] == ["q1", "q2", "q3"]
    assert list(log.ordered_by[:-1]) == ordered_by


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Answer Time (%)", ["30", "20", "10"]),
        ("log_id", ["c", "b", "a"]),
    ],
)
def test_other_columns_leave_the_files_order(name, cells):
    log = read_rows(f"{HEADER},{name}", *(f"a,q{i + 1},1,{cell}" for i, cell in enumerate(cells)))
    assert [row[1] for row in answers(log)] == ["q1", "q2", "q3"]
    assert log.timestamp is None and log.ordered_by == ("the order of the rows",)


def test_one_day_of_a_newest_first_log_is_read_as_the_whole_was():
    rows = ["a,q3,1,2024-01-31", "a,q2,1,2024-01-30", "a,q1,1,2024-01-30"]
    whole = read_rows(HEADER + ",date", *rows)
    day = read_rows(HEADER + ",date", *rows[1:], schema=whole.schema)
    assert [row[1] for row in answers(day)] == ["q1", "q2"]


def test_one_students_text_id_leaves_the_others_ordered_by_number():
    log = read_rows(HEADER + ",log_id", "a,q2,1,9", "a,q1,1,8", "b,q1,1,9", "b,q2,1,8", "b,q3,1,x")
    assert [row[1] for row in answers(log)] == ["q1", "q2", "q1", "q2", "q3"]


def test_answers_that_are_taken_in_a_few_at_a_time_end_in_the_order_of_one_sort():
    rng, appended = random.Random(0), 0
    for _ in range(150):
        arrived, history, state = [], [], None
        for step in range(4):
            new = [
                Event(
                    f"q{len(arrived) + n}",
                    (),
                    rng.choice([0, 1, 1, -1]),
                    rng.choice([math.nan, step, step + 1]),
                    record_id=rng.choices([None, str(step + rng.randrange(4)), "text"], [8, 12, 1])[0],
                )
                for n in range(rng.randint(1, 3))
            ]
            arrived += new
            if (events := following(state, new)) is None:
                state, history, events = None, [], following(None, arrived)
            appended += state is not None
            history += events
            state = StudentState("", place=(state.place if state else Place()).after(events)[0])
            assert history == [event for event in in_order(arrived) if event.correct >= 0]
    assert appended > 150
