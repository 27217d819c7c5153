"""Whether repeated rows are copies or answers is decided once for a log, and said."""

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.summary import reading_details, reading_notes
from tests.io.layouts import Layout
from tests.io.logs import read_rows

RETRIES = Layout("retries", times="minutes as text").table(0)


def verdicts(log):
    return {found.kind: found.verdict for found in log.repeated}


def with_some_twins_changed(table, share):
    """Each row twice, where this share of the second rows has the other mark."""
    changed = np.random.default_rng(0).random(len(table)) < share
    return pd.concat([table, table.assign(correct=table["correct"] ^ changed)])


def test_a_times_precision_belongs_to_its_values_and_not_to_their_type():
    text, *others = (
        read_log(Layout("retries", "beside", times=f"minutes as {kind}").table(0))
        for kind in ("text", "datetimes", "numbers")
    )
    for log in others:
        assert log.repeated == text.repeated
        assert log.timestamp.tolist() == text.timestamp.tolist()


def test_the_verdict_is_given_with_its_reason():
    log = read_log(Layout(copies="beside").table(0))
    assert len(log) == 1200
    assert "240 rows that equal an earlier row" in reading_notes(log)[1]
    assert "for copies, because their marks nearly always agree: 0 of 240" in reading_notes(log)[1]
    assert reading_details(log)["repeated_rows"][0]["verdict"] == "copies"
    assert "for separate answers, because their marks often differ" in reading_notes(read_log(RETRIES))[0]


@pytest.mark.parametrize("right", [0.9, 0.98, 1.0])
def test_a_drill_that_nearly_everyone_gets_right_is_not_taken_for_copies(right):
    drill = RETRIES.assign(correct=np.random.default_rng(0).random(len(RETRIES)) < right)
    assert len(read_log(drill)) == len(drill)


def test_a_drill_is_not_taken_for_copies_because_some_students_always_fail():
    drill = RETRIES.assign(correct=pd.factorize(RETRIES["user_id"])[0] % 2)
    assert len(read_log(drill)) == len(drill)


def test_a_copy_with_another_mark_is_merged_like_the_rest():
    table = Layout(times="minutes as text").table(0)
    assert len(read_log(with_some_twins_changed(table, 0.003))) == len(table)


@pytest.mark.parametrize("times", ["none", "minutes as text"])
@pytest.mark.parametrize("adjacent", [True, False])
def test_where_the_marks_do_not_show_it_the_option_is_named_and_obeyed(times, adjacent):
    table = Layout(times=times).table(0)
    rows = with_some_twins_changed(table, 0.06)
    rows = rows.sort_index(kind="stable") if adjacent else rows
    with pytest.raises(DataError, match="--repeats copies or answers"):
        read_log(rows)
    assert len(read_log(rows, repeats="copies")) == len(table)
    separate = read_log(rows, repeats="answers")
    assert len(separate) == len(rows) and separate.bundle is None
    together = read_log(rows, repeats="together")
    assert len(together) == len(rows)
    assert pd.Series(together.bundle[together.answer_of_row]).groupby(rows.index).nunique().max() == 1


def test_adjacent_copies_are_merged_and_a_question_that_comes_back_later_is_kept():
    table = Layout().table(0)
    again = table[::8].assign(correct=table["correct"].to_numpy()[1::8])
    log = read_log(pd.concat([table.loc[table.index.repeat(2)], again]))
    assert len(log) == len(table) + len(again)
    assert verdicts(log) == {"consecutive": "copies", "equal": "answers"}


@pytest.mark.parametrize("layout", [Layout(copies="beside"), Layout("retries")], ids=["copies", "retries"])
def test_a_few_rows_are_read_as_the_training_log_was(layout):
    whole = read_log(layout.table(0))
    few = read_rows("user_id,question_id,correct", "a,q,1", "a,q,1", schema=whole.schema)
    assert len(few) == (1 if layout.copies == "beside" else 2)


@pytest.mark.parametrize("times", ["none", "seconds", "minutes as text"])
def test_the_parts_of_a_question_are_given_together(times):
    log = read_log(Layout("parts", times=times).table(0))
    assert log.bundle.tolist() == (np.arange(3600) // 3).tolist()


def test_a_bundle_is_a_run_of_rows_or_the_rows_of_one_time():
    header = "user_id,question_id,correct,bundle_id,date"
    days = "2024-01-30", "2024-01-31"
    rows = [f"a,{q},1,{bundle},{days[0]}" for q, bundle in ("px", "qx", ("r", ""), ("s", ""))]
    rows += [f"a,{q},1,{bundle},{days[1]}" for q, bundle in ("tx", "uy", "vx")] + [f"b,w,1,x,{days[1]}"]
    assert read_rows(header, *rows).bundle.tolist() == [0, 0, 1, 2, 3, 3, 3, 4]
    assert read_rows(header, *rows, merge=False).bundle.tolist() == [0, 0, 1, 2, 3, 4, 5, 6]
