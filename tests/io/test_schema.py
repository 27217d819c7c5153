"""A later log and a live answer are read as the training log was, and a setting stays with its column."""

import json

import numpy as np
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io import delimited
from goodfast.io.read import read_log
from goodfast.io.single_values import parse_concepts, parse_timestamp
from tests.io.logs import one_student, save

TABLE = simulate(30, 10, questions=12)


def test_a_saved_model_keeps_a_pass_mark_for_its_own_column_only(tmp_path):
    marks = TABLE.drop(columns="correct").assign(score=TABLE["correct"] * 60 + 20)
    KnowledgeTracer("pfa", progress=False).fit(marks, pass_mark=50).save(tmp_path / "model")
    tracer = KnowledgeTracer.load(tmp_path / "model")
    for later in (marks, TABLE):
        assert tracer.predict_table(later)["correct"].tolist() == TABLE["correct"].tolist()


def test_ones_and_zeros_in_the_column_of_a_pass_mark_are_asked_about():
    schema = read_log(one_student(correct=[20, 80]), pass_mark=50).schema
    later = one_student(correct=[0, 1])
    with pytest.raises(DataError, match="--pass-mark 1"):
        read_log(later, schema=schema)
    assert read_log(later, schema=schema, pass_mark=1).correct.tolist() == [0, 1]


def test_ones_and_zeros_in_the_column_of_another_right_answer_are_asked_about():
    schema = read_log(one_student(correct=[1, 2]), right_answer=2).schema
    assert read_log(one_student(correct=[1, 1]), schema=schema).correct.tolist() == [0, 0]
    with pytest.raises(DataError, match="--right-answer"):
        read_log(one_student(correct=[0, 1]), schema=schema)


def test_a_pass_mark_out_of_100_does_not_make_every_percentage_wrong():
    marks = one_student(correct=["20%", "80%"])
    with pytest.raises(DataError, match=r"--pass-mark 0\.5"):
        read_log(marks, pass_mark=50)
    assert read_log(marks, pass_mark=0.5).correct.tolist() == [0, 1]


def test_a_unit_does_not_outlive_its_column():
    seconds = one_student(took=[1.5])
    schema = read_log(seconds, columns={"elapsed_ms": "took"}, elapsed_unit="s").schema
    assert read_log(seconds, schema=schema).elapsed_ms.tolist() == [1500]
    assert read_log(one_student(elapsed_ms=[1500]), schema=schema).elapsed_ms.tolist() == [1500]


@pytest.mark.parametrize(
    ("name", "cells", "options"),
    [
        ("timestamp_ms", [1000, 31_250], {}),
        ("timestamp", [1000, 31_250], {}),
        ("timestamp", [45_322.5, 45_323.25], {"time_unit": "days"}),
        ("timestamp", [20240131, 20240201], {}),
        ("timestamp", ["31/01/2024 10:00", "01/02/2024 10:00"], {}),
        ("timestamp", ["01/31/2024 10:00", "02/01/2024 10:00"], {}),
        ("timestamp", ["01/02/2024 10:00", "02/02/2024 10:00"], {"date_order": "dmy"}),
        ("timestamp", ["2024-01-31T10:00:00+05:30", "2024-01-31T10:00:00.25Z"], {}),
    ],
)
def test_a_live_time_is_read_as_its_column_was(name, cells, options):
    log = read_log(one_student(**{name: cells}), **options)
    schema = Schema.from_json(json.loads(json.dumps(log.schema.to_json())))
    assert schema == log.schema
    assert [parse_timestamp(cell, schema) for cell in cells] == log.timestamp.tolist()


def test_live_concepts_are_split_as_their_column_was():
    assert parse_concepts("b|a", read_log(one_student(skill=["x|y"]), concept_separator="|").schema) == (
        "a",
        "b",
    )
    assert parse_concepts("1_2", read_log(one_student(skill=["long_division"])).schema) == ("1_2",)


def test_a_bad_cell_is_blamed_on_its_own_column_after_one_reading(tmp_path, monkeypatch):
    first = save(tmp_path, "who,question_id,correct\né,q,1\n", encoding="cp1252")
    schema = read_log(first, columns={"user_id": "who"}, encoding="cp1252").schema
    readings, fetch = [], delimited.Delimited.fetch
    monkeypatch.setattr(delimited.Delimited, "fetch", lambda *given: readings.append(1) or fetch(*given))
    with pytest.raises(DataError, match="'correct' is 'perhaps' in row 3"):
        read_log(save(tmp_path, "user_id,question_id,correct\na,q,1\na,r,perhaps\n"), schema=schema)
    assert len(readings) == 1


def test_a_remembered_encoding_does_not_spoil_a_later_utf_8_file(tmp_path):
    text = "user_id,question_id,correct\né,q,1\n"
    schema = read_log(save(tmp_path, text, encoding="cp1252"), encoding="cp1252").schema
    for encoding in ("cp1252", "utf-8"):
        assert read_log(save(tmp_path, text, encoding=encoding), schema=schema).students.tolist() == ["é"]


def test_a_log_that_is_already_read_never_ignores_an_option():
    log = read_log(TABLE)
    assert read_log(log, timestamps="start").timestamps_mark_start
    assert np.array_equal(read_log(log, merge=True, columns={"user_id": "user_id"}).correct, log.correct)
    for options in ({"pass_mark": 2}, {"merge": False}, {"columns": {"timestamp": ""}}, {"features": "x"}):
        with pytest.raises(ArgumentError, match="cannot change now"):
            read_log(log, **options)
