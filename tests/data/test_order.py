"""What puts a student's answers in order. In every table here, the right order is q1, q2, q3."""

import pytest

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
        ("time_done", [f"140000060{n}123456" for n in (3, 2, 1)], ["time_done"]),
        ("ServerTimestamp", [f"2019-02-01T10:00:0{n}" for n in (3, 2, 1)], ["ServerTimestamp"]),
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
        ("due_date", ["2024-01-31", "2024-01-30", "2024-01-29"]),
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
