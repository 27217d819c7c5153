from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import DataError
from goodfast.io.cells import id_text
from goodfast.io.concepts import split_concepts
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes
from tests.io.logs import advised, answers, one_student, read_rows, refusal, save, time_ms

MOMENT = 1_706_711_405_000  # 2024-01-31 14:30:05 UTC


def in_row_order(name, frame, **options):
    log = read_log(frame, **options)
    return getattr(log, name)[log.answer_of_row].tolist()


def test_ids_come_back_as_written(tmp_path):
    ids = ["007", "7", "7.0", "1e5", "NA", "null", "linear_equations", "12345678901234567891", "学生", "-3"]
    text = "user_id,question_id,concept_id,correct\n" + "".join(f"{i},{i},{i},1\n" for i in ids)
    assert answers(read_log(save(tmp_path, text))) == [(i, i, i, 1) for i in sorted(ids)]


@pytest.mark.parametrize("dtype", ["int64", "uint8", "Int64", "float64", "float32", "category", object, str])
def test_a_frames_numbers_match_the_same_ids_in_a_file(dtype):
    log = read_log(one_student(question_id=pd.Series([10, 7]).astype(dtype)))
    assert log.questions.tolist() == ["10", "7"]


def test_id_text_agrees_with_the_reader():
    cells = [7, 7.0, "7", " 7 ", np.int8(7), np.float32(7), Decimal(7), 7.5, 10**20 + 1]
    texts = ["7"] * 7 + ["7.5", "100000000000000000001"]
    assert [id_text(cell) for cell in cells] == texts
    assert [row[1] for row in answers(read_log(one_student(question_id=cells)))] == texts
    assert id_text(None) == id_text(np.nan) == id_text(pd.NA) == ""


def test_ids_that_a_float_has_rounded_are_refused():
    with pytest.raises(DataError, match="Store ids as text"):
        read_log(one_student(question_id=[1.0, 1e17]))


@pytest.mark.parametrize(
    "cells",
    [
        [1, 0, None],
        [True, False, None],
        pd.array([True, False, None], "boolean"),
        ["1.0", "0.0", "NaN"],
        ["1,0", "0,0", "NA"],
        [" Yes", "NO", ""],
        ["CORRECT", "Incorrect", "null"],
        ["100%", "0%", "-"],
    ],
)
def test_spellings_of_correctness(cells):
    assert in_row_order("correct", one_student(correct=cells)) == [1, 0, -1]


def test_a_pass_mark_settles_partial_credit():
    frame = one_student(correct=["0.49", "0,5", "75%", "0", "no", ""])
    assert in_row_order("correct", frame, pass_mark=0.5) == [0, 1, 1, 0, 0, -1]


@pytest.mark.parametrize(
    ("cells", "sets", "separator"),
    [
        (["1_13", "2;3", "13_1_1", ""], ["1+13", "2+3", "1+13", ""], ";_"),
        (["1_13", "linear_equations; add"], ["1_13", "add+linear_equations"], ";"),
        (["1", "2"], ["1", "2"], ";_"),
    ],
)
def test_concept_cells_split_the_same_way_in_any_part_of_a_log(cells, sets, separator):
    log = read_log(one_student(concept_id=cells))
    assert [row[2] for row in answers(log)] == sets
    assert log.schema.column("concept_id").concept_separator == separator
    assert answers(read_log(one_student(concept_id=cells[:1]), concept_separator=separator))[0][2] == sets[0]
    assert ["+".join(sorted(split_concepts(cell, separator))) for cell in cells] == sets


def test_the_separator_of_single_numbered_concepts_serves_a_later_log():
    separator = read_log(one_student(concept_id=[1, 2])).schema.column("concept_id").concept_separator
    later = read_log(one_student(concept_id=["1_2", "long_division"]), concept_separator=separator)
    assert later.concepts.tolist() == ["1", "2", "long_division"]


def test_a_given_separator_is_the_only_one_and_lists_need_none(tmp_path):
    frame = one_student(concept_id=["a;b|c"])
    assert read_log(frame, concept_separator="|").concepts.tolist() == ["a;b", "c"]
    assert read_log(frame, concept_separator="").concepts.tolist() == ["a;b|c"]
    lists = one_student(concept_id=[["b", "a;c"], [], None])
    lists.to_parquet(tmp_path / "log.parquet")
    for source in (lists, tmp_path / "log.parquet"):
        assert [row[2] for row in answers(read_log(source))] == ["a;c+b", "", ""]


@pytest.mark.parametrize(
    "value",
    [
        MOMENT,
        MOMENT // 1000,
        MOMENT * 1000,
        MOMENT * 10**6,
        float(MOMENT),
        str(MOMENT),
        "1706711405.0",
        20240131143005,
        "2024-01-31T14:30:05Z",
        "2024-01-31 14:30:05",
        "2024-01-31 14:30:05.0",
        "2024-01-31T16:30:05+02:00",
        "2024-01-31 14:30:05 UTC",
        "2024/01/31 14:30:05",
        "31/01/2024 14:30:05",
        "31.01.24 14:30:05",
        "1/31/2024 2:30:05 PM",
        "31 Jan 2024 14:30:05",
        "2024/01/31 3:30:05 PM GMT+1",
        "2024/01/31 8:00:05 PM UTC+5:30",
        "January 31, 2024 2:30:05 PM",
        "Wed, 31 Jan 2024 14:30:05 GMT",
        "Wed Jan 31 14:30:05 UTC 2024",
        "2024-01-31 14:30:05 UTC",
        "Wed Jan 31 2024 16:30:05 GMT+0200 (Eastern European Standard Time)",
        datetime(2024, 1, 31, 14, 30, 5),
        datetime(2024, 1, 31, 14, 30, 5, tzinfo=UTC),
        pd.Timestamp("2024-01-31 09:30:05", tz="America/New_York"),
        np.datetime64("2024-01-31T14:30:05"),
    ],
    ids=str,
)
def test_spellings_of_one_moment(value):
    assert time_ms(value) == MOMENT
    assert in_row_order("timestamp", one_student(timestamp=[value])) == [MOMENT]


def test_dates_and_missing_times():
    assert time_ms(date(2024, 1, 31)) == time_ms("2024-01-31") == time_ms(20240131) == 1_706_659_200_000
    assert np.isnan([time_ms(value) for value in (None, "", np.nan, pd.NaT)]).all()


def test_a_numbers_unit_does_not_depend_on_other_rows():
    values = [5, 1_700_000_000, MOMENT]
    assert in_row_order("timestamp", one_student(timestamp=values)) == [5000, 1.7e12, MOMENT]
    assert [time_ms(value) for value in values] == [5000, 1.7e12, MOMENT]
    assert in_row_order("timestamp", one_student(timestamp=values), time_unit="ms") == values


@pytest.mark.parametrize(
    ("columns", "message", "options", "first"),
    [
        ({"date": ["01/02/2024"]}, "--date-order", {"date_order": "dmy"}, "2024-02-01"),
        ({"date": ["01/02/2024"]}, "--date-order", {"date_order": "mdy"}, "2024-01-02"),
        ({"timestamp": [45322.5]}, "--time-unit", {"time_unit": "days"}, "2024-01-31 12:00"),
        ({"timestamp": [5e10, 2e11]}, "--time-unit", {"time_unit": "ms"}, 50_000_000),
        ({"time": [12, 7]}, "how long it took", {"columns": {"timestamp": "time"}}, 12),
    ],
)
def test_an_ambiguous_time_names_the_option_that_settles_it(columns, message, options, first):
    with pytest.raises(DataError, match=message):
        read_log(one_student(**columns))
    assert in_row_order("timestamp", one_student(**columns), **options)[0] == time_ms(first)


def test_one_clear_date_settles_the_others_and_a_clock_column_joins_them():
    frame = one_student(Date=["01/02/2024", "31/01/2024"], Time=["9:05", "14:30:05"])
    assert in_row_order("timestamp", frame) == [time_ms("2024-02-01 09:05"), MOMENT]


@pytest.mark.parametrize("bad", ["soon", "now", "10:30", "2024-02-30", "10:30 01/02/2024", "inf"])
def test_a_bad_time_is_named_with_its_row(bad):
    with pytest.raises(DataError, match=f"'{bad}' in the row at position 1"):
        read_log(one_student(timestamp=["2024-01-31", bad]))


def test_ties_keep_the_files_order_and_untimed_rows_follow_earlier_ones():
    log = read_log(one_student(timestamp=[None, 30, 10, 10, None, 20]))
    assert [row[1] for row in answers(log)] == ["q0", "q2", "q3", "q5", "q1", "q4"]
    assert "2 rows had no time" in reading_notes(log)[0]


def test_timestamps_mark_the_answer_unless_the_user_says_otherwise():
    frame = one_student(start_time=[MOMENT])
    assert not read_log(frame).timestamps_mark_start
    assert read_log(frame, timestamps="start").timestamps_mark_start
    assert read_log(one_student(timestamp=[0, 0])).timestamp is None


@pytest.mark.parametrize(
    "columns",
    [
        {"elapsed_ms": [1500, -1]},
        {"elapsed_ms": ["1.500,0", "n/a"]},
        {"elapsed_ms": ["1,500.0", ""]},
        {"Duration (s)": ["1,5", ""]},
        {"duration": ["0:00:01.5", ""]},
        {"duration": pd.to_timedelta([1.5, None], unit="s")},
    ],
)
def test_spellings_of_a_duration(columns):
    np.testing.assert_array_equal(in_row_order("elapsed_ms", one_student(**columns)), [1500, np.nan])


def test_a_point_that_may_group_thousands_is_asked_about():
    frame = one_student(duration=["32.454", "12"])
    with pytest.raises(DataError, match=r"--decimal.*--elapsed-unit"):
        read_log(frame)
    assert in_row_order("elapsed_ms", frame, decimal=",") == [32_454, 12]
    assert in_row_order("elapsed_ms", frame, elapsed_unit="s") == [32_454, 12_000]


def test_an_unclear_duration_is_asked_about_or_noted():
    frame = one_student(elapsed_ms=["1,500"])
    with pytest.raises(DataError, match="--decimal"):
        read_log(frame)
    assert [in_row_order("elapsed_ms", frame, decimal=mark) for mark in ".,"] == [[1500], [1.5]]
    table = ("user,item,correct,duration", "a,q,1,3")
    assert "--elapsed-unit" in reading_notes(read_rows(*table))[0]
    assert read_rows(*table, elapsed_unit="s").elapsed_ms.tolist() == [3000]


def test_an_unreadable_duration_is_absent():
    log = read_log(one_student(elapsed_ms=["1500", "Infinity", "timeout", "PT2S"]))
    np.testing.assert_array_equal(log.elapsed_ms, [1500, np.nan, np.nan, 2000])
    assert "is no duration in 2 of the rows" in " ".join(log.notes)


def test_a_year_of_two_digits_may_be_in_the_last_century():
    times = in_row_order("timestamp", one_student(date=["31/12/99", "13/01/00"]))
    assert times == [time_ms("1999-12-31"), time_ms("2000-01-13")]


def test_a_column_of_dates_with_no_usual_name_is_asked_about():
    frame = one_student(handed_in=["2024-02-02", "2024-02-01"])
    message = refusal(frame)
    assert read_log(frame, **advised(message, "columns")).answer_of_row.tolist() == [1, 0]
    log = read_log(frame, **advised(message, "columns", 1))
    assert log.timestamp is None and read_log(frame, schema=log.schema).timestamp is None


def test_a_column_that_might_give_the_order_is_noted():
    frame = one_student(date_submitted=[49, 12])
    (note,) = read_log(frame).notes
    assert read_log(frame, **advised(note, "columns")).answer_of_row.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("columns", "options", "correct", "credit"),
    [
        ({"credit": [0.5, 1, None]}, {}, [1, 1, 1], [0.5, 1, np.nan]),
        ({"credit": [0.5, 1], "correct": [None, 1]}, {}, [-1, 1], [np.nan, 1]),
        ({"score": [0.5, 1]}, {"columns": "credit=score"}, [1, 1], [0.5, 1]),
        ({"points": [2, 4]}, {"columns": "credit=points", "full_marks": 4}, [1, 1], [0.5, 1]),
        (
            {"correct": ["2", "4", "5", "-1", "75%", ""]},
            {"full_marks": 4},
            [0, 1, 1, 0, 0, -1],
            [0.5, 1, 1, 0, 0.75, np.nan],
        ),
        ({"correct": [0, 1, 2]}, {"full_marks": 2, "pass_mark": 1}, [0, 1, 1], [0, 0.5, 1]),
        ({"correct": [2, 7, 8]}, {"full_marks": 10, "pass_mark": 0.7}, [0, 1, 1], [0.2, 0.7, 0.8]),
    ],
)
def test_credit(columns, options, correct, credit):
    log = read_log(one_student(**columns), **options)
    for found in (log, read_log(one_student(**columns), schema=log.schema), read_log(log, **options)):
        assert found.correct.tolist() == correct
        np.testing.assert_allclose(found.credit, credit, rtol=1e-6)


def test_credit_alone_gives_the_label():
    frame = one_student(credit=[0.5, 1]).drop(columns="correct")
    assert [read_log(frame, pass_mark=mark).correct.tolist() for mark in (None, 0.5)] == [[0, 1], [1, 1]]
    log = read_log(frame.assign(credit=[5, 10]), full_marks=10)
    assert (log.correct.tolist(), log.credit.tolist()) == ([0, 1], [0.5, 1])


def test_credit_on_another_scale_is_refused():
    frame = one_student(credit=[15, 30])
    message = refusal(frame)
    assert read_log(frame, **advised(message, "columns")).credit is None
    assert read_log(frame, full_marks=30).credit.tolist() == [0.5, 1]
    assert "more than full marks" in refusal(frame, full_marks=1)
    schema = read_log(one_student(correct=[5, 10]), full_marks=10).schema
    later = one_student(correct=[0, 1])
    assert "--full-marks 1" in refusal(later, schema=schema)
    assert read_log(later, schema=schema, full_marks=1).credit.tolist() == [0, 1]
