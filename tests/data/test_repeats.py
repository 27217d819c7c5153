"""Which rows are scored apart, and when the marks stop the reading."""

import numpy as np
import pandas as pd
import pytest

from goodfast.data.repeats import find_repeats
from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes
from tests.io.layouts import Layout
from tests.io.logs import read_rows

START = 1_700_000_001


@pytest.mark.parametrize(
    ("visits", "repeat"),
    [
        ("q q r q", ".R.."),
        ("q@0 r@0 q@0", "..R"),
        ("q@0 r@0 q@9 r@9", "..RR"),
        ("q@0 r@5 q@9", "..."),
        ("q@0 q@1799 q@3599", ".R."),
        ("q@0 q q@9000", ".RR"),
        ("q/x r/x q/y r/y s/x q/x r/x q/y", "..RR...R"),
        ("q/x@0 r/x@5 q/y@9", "..."),
        ("q r? q", "..R"),
        ("q? q q?", "..."),
    ],
)
def test_a_repeat_asks_a_question_that_was_answered_just_before(visits, repeat):
    """A visit is a question, then perhaps /concept, @seconds, and ? if it has no answer."""
    rows = []
    for number, visit in enumerate(visits.split()):
        visit, _, seconds = visit.partition("@")
        question, _, concept = visit.rstrip("?").partition("/")
        mark = "" if visit.endswith("?") else number % 2
        rows += [f"{s},{question},{concept},{mark},{seconds and START + int(seconds)},{number}" for s in "ab"]
    log = read_rows("user_id,question_id,concept_id,correct,timestamp,record_id", *rows)
    assert "".join(".R"[flag] for flag in log.repeat.tolist()) == 2 * repeat
    assert log.select(log.student == 1).repeat.tolist() == [letter == "R" for letter in repeat]


def test_without_questions_only_rows_of_one_second_are_repeats():
    times = "09:00:01", "09:00:01", "09:00:01.2", "09:00:05"
    rows = [f"a,{concept},1,2024-01-31 {time}" for concept, time in zip("xyxx", times, strict=True)]
    log = read_rows("user_id,concept_id,correct,timestamp", *rows, *["b,x,1,2024-01-31"] * 2)
    assert np.flatnonzero(log.repeat).tolist() == [1, 2]
    assert not read_rows("user_id,concept_id,correct", "a,x,1", "a,x,1").repeat.any()


def test_repeats_are_counted_and_can_all_be_scored_even_by_a_later_log():
    table = Layout("retries").table(0)
    assert "2,400 rows could be a copy" in reading_notes(read_log(table))[0]
    every = read_log(table, repeats="answers")
    assert every.scored.all() and read_log(table, schema=every.schema).scored.all()
    assert find_repeats(every).sum() == read_log(table, merge=False).repeat.sum() == 2400


@pytest.mark.parametrize("changed", [0, 0.01])
def test_copies_that_lie_far_from_their_answers_stop_the_reading_until_the_user_says(changed):
    table = Layout().table(0)
    flips = np.random.default_rng(0).random(len(table)) < changed
    rows = pd.concat([table, table.assign(correct=table["correct"] ^ flips)])
    with pytest.raises(DataError, match=r"came back to a question 1,200 times.*--repeats copies"):
        read_log(rows)
    assert read_log(rows, repeats="copies").correct.tolist() == read_log(table).correct.tolist()
    assert read_log(rows, repeats="answers").scored.sum() == len(rows)
    for options in ({"repeats": "together"}, {"merge": False}):
        log = read_log(rows, **options)
        assert (len(log), log.scored.sum()) == (len(rows), len(table))


@pytest.mark.parametrize("cause", ["practice", "an easy drill", "the student", "the question"])
def test_marks_that_agree_for_another_reason_do_not_stop_it(cause):
    rows, rng = pd.concat([Layout().table(0)] * 2), np.random.default_rng(0)
    marks = {
        "practice": rows["correct"] ^ (rng.random(len(rows)) < 0.08),
        "an easy drill": rng.random(len(rows)) < 0.995,
        "the student": pd.factorize(rows["user_id"])[0] % 2,
        "the question": rows["question_id"] % 2,
    }
    assert read_log(rows.assign(correct=marks[cause])).scored.all()


def test_a_bundle_is_a_run_of_rows_or_the_rows_of_one_time():
    header = "user_id,question_id,correct,bundle_id,date"
    days = "2024-01-30", "2024-01-31"
    rows = [f"a,{q},1,{bundle},{days[0]}" for q, bundle in ("px", "qx", ("r", ""), ("s", ""))]
    rows += [f"a,{q},1,{bundle},{days[1]}" for q, bundle in ("tx", "uy", "vx")] + [f"b,w,1,x,{days[1]}"]
    assert read_rows(header, *rows).bundle.tolist() == [0, 0, 1, 2, 3, 3, 3, 4]


@pytest.mark.parametrize("times", ["none", "seconds", "minutes as text"])
def test_the_user_may_say_that_a_questions_rows_were_given_together(times):
    log = read_log(Layout("parts", times=times).table(0), repeats="together")
    assert log.bundle.tolist() == (np.arange(3600) // 3).tolist()


@pytest.mark.parametrize(
    ("name", "share"), [("assist2009", 0), ("dbe_kt22", 0), ("cloze_statistics", 0.02), ("fsai_f1tof3", 0.49)]
)
def test_real_logs_are_read_whole(real_data, name, share):
    log = read_log(real_data / "logs" / f"{name}.csv.gz")
    assert not log.merged and log.repeat.mean() == pytest.approx(share, abs=0.005)
