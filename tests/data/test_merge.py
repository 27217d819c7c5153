"""Rows are merged only where the log shows them to be one answer, or where the user says so."""

from types import SimpleNamespace

import pytest

from goodfast.checkpoint.migrations.schema import STEPS
from goodfast.data.build import CONFLICTING, DUPLICATE, PER_CONCEPT
from goodfast.data.schema import Schema
from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes
from tests.io.logs import answers, read_rows

PLAIN = "user_id,question_id,concept_id,correct"
TIMED = PLAIN + ",timestamp"
RECORDED = PLAIN + ",record_id"
SECOND = 1_700_000_001


def concepts(log):
    return [row[2] for row in answers(log)]


@pytest.mark.parametrize(("one", "other"), [(7, 8), ("x", "y"), (7, "y")])
def test_a_record_id_merges_a_questions_rows_wherever_they_are(one, other):
    rows = [f"a,q,x,1,{one}", f"a,r,x,1,{one}", f"a,q,y,1,{other}", f"a,q,y,1,{one}", f"a,q,x,1,{one}"]
    log = read_rows(RECORDED, *rows)
    assert answers(log) == [("a", "q", "x+y", 1), ("a", "r", "x", 1), ("a", "q", "y", 1)]
    assert log.answer_of_row.tolist() == [0, 1, 2, 0, 0]
    assert log.merged == {PER_CONCEPT: 1, DUPLICATE: 1}
    assert len(read_rows(RECORDED, *rows, merge=False)) == len(rows)


def test_of_two_marks_under_one_record_id_the_first_stands_and_the_user_is_told():
    log = read_rows(RECORDED + ",timestamp", f"a,q,x,0,7,{SECOND + 5}", f"a,q,x,1,7,{SECOND}")
    assert (log.correct.tolist(), log.merged) == ([0], {CONFLICTING: 1})
    assert "The first mark stands" in reading_notes(log)[0]


def test_an_exact_copy_at_a_precise_time_is_merged_unless_the_user_says_otherwise():
    rows = f"a,q,x,1,{SECOND}", f"a,r,x,1,{SECOND}", "a,s,x,1,", f"a,q,x,1,{SECOND}"
    assert read_rows(TIMED, *rows).answer_of_row.tolist() == [0, 1, 2, 0]
    for options in ({"merge": False}, {"repeats": "answers"}, {"repeats": "together"}):
        assert len(read_rows(TIMED, *rows, **options)) == 4


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (PLAIN, ["a,q,x,1", "a,q,y,1"]),
        (PLAIN, ["a,q,x,1", "a,q,x,1"]),
        (TIMED, [f"a,q,x,1,{SECOND}", f"a,q,x,0,{SECOND}"]),
        (TIMED, [f"a,q,x,1,{SECOND}", f"a,q,y,1,{SECOND}"]),
        (TIMED, [f"a,q,x,1,{SECOND}", f"a,q,x,1,{SECOND}", f"b,q,x,1,{SECOND}"]),  # it dates the export
        (TIMED, ["a,q,x,1,2024-01-31 14:31"] * 2),
        (TIMED + ",elapsed_ms", [f"a,q,x,1,{SECOND},300", f"a,q,x,1,{SECOND},400"]),
        (TIMED + ",record_id", [f"a,q,x,1,{SECOND},1", f"a,q,x,1,{SECOND},2"]),
        ("user_id,concept_id,correct,timestamp", [f"a,x,1,{SECOND}"] * 2),
        (RECORDED, ["a,q,x,1,NA"] * 2),
        (RECORDED, ["a,q,x,,7", "a,q,x,1,7"]),
        (RECORDED, ["a,q,x,1,7", "b,q,x,1,7"]),
    ],
)
def test_other_rows_are_all_kept(header, rows):
    assert len(read_rows(header, *rows)) == len(rows)


@pytest.mark.parametrize(
    ("rows", "by_concept", "as_copies"),
    [
        (["a,q,x,1", "a,q,y,1", "a,q,z,1"], ["x+y+z"], ["x+y+z"]),
        (["a,q,x,1", "a,q,y,1", "a,q,y,0", "a,q,x,0"], ["x+y", "x+y"], ["x+y"]),
        (["a,q,x,1", "a,r,x,1", "b,q,x,1", "a,q,y,1"], ["x+y", "x", "x"], ["x+y", "x", "x"]),
        (["a,q,x,1", "a,r,x,1", "a,q,x,1"], ["x", "x", "x"], ["x", "x", "x"]),
    ],
)
def test_the_user_may_say_that_rows_are_one_answer(rows, by_concept, as_copies):
    assert concepts(read_rows(PLAIN, *rows, repeats="concepts")) == by_concept
    assert concepts(read_rows(PLAIN, *rows, repeats="copies")) == as_copies


@pytest.mark.parametrize("repeats", ["copies", "concepts"])
def test_a_row_with_a_later_time_is_never_taken_for_a_copy(repeats):
    log = read_rows(TIMED, f"a,q,x,1,{SECOND}", f"a,q,y,1,{SECOND}", f"a,q,z,0,{SECOND + 9}", repeats=repeats)
    assert (concepts(log), log.repeat.tolist()) == (["x+y", "z"], [False, True])


def test_a_log_without_questions_merges_by_id_and_says_what_it_cannot_show():
    log = read_rows("user_id,skill,correct", "a,x,1", "a,y,1")
    assert len(log) == 2 and "cannot show a repeat" in reading_notes(log)[0]
    log = read_rows("user_id,skill,correct,record_id", "a,y,1,7", "a,x,1,7")
    assert answers(log) == [("a", "x;y", "x+y", 1)]


def test_merging_stops_at_the_limit_of_concepts():
    rows = [f"a,q,c{i},1,7" for i in range(5000)]
    assert read_rows(RECORDED, *rows[:64]).concept_sets.shape == (1, 64)
    for size in (65, 5000):
        with pytest.raises(DataError, match="at most 64"):
            read_rows(RECORDED, *rows[:size])


def test_a_real_log_with_a_row_for_each_concept_is_scored_once_for_each_answer(real_data):
    path = real_data / "logs" / "assist2009_per_concept_rows.csv.gz"
    log, merged = read_log(path), read_log(path, repeats="concepts")
    assert (len(log), log.merged, len(merged)) == (325_637, {}, 274_590)
    assert log.scored.sum() == merged.scored.sum()


@pytest.mark.parametrize(
    ("verdicts", "merged"),
    [
        ({"same record": "copies", "equal": "answers"}, ["x", "y", "x", "y"]),
        ({"another concept": "copies", "consecutive": "answers"}, ["x+y", "x+y"]),
        ({"another concept": "copies", "consecutive": "copies"}, ["x+y"]),
    ],
)
def test_a_model_of_format_2_goes_on_merging_the_rows_that_it_took_for_copies(verdicts, merged):
    checkpoint = SimpleNamespace(description={"schema": {"format": "table", "verdicts": verdicts}})
    for step in STEPS[2]:
        step(checkpoint)
    schema = Schema.from_json(checkpoint.description["schema"])
    assert concepts(read_rows(PLAIN, *["a,q,x,1", "a,q,y,1"] * 2, schema=schema)) == merged
