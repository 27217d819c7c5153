import pytest

from goodfast.errors import DataError
from goodfast.io.merge import DUPLICATE, PER_CONCEPT
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes, summarise
from tests.io.logs import answers, read_rows

PLAIN = "user_id,question_id,concept_id,correct"
TIMED = PLAIN + ",timestamp"
RECORDED = PLAIN + ",record_id"


@pytest.mark.parametrize(
    ("rows", "concepts"),
    [
        (["a,q,x,1", "a,q,y,1", "a,q,z,1"], ["x+y+z"]),
        (["a,q,x,1", "a,q,y,1", "a,q,x,1", "a,q,y,1"], ["x+y", "x+y"]),
        (["a,q,x,1", "a,q,y,1", "a,q,y,1", "a,q,x,1"], ["x+y", "x+y"]),
        (["a,q,x,1", "b,q,x,1", "a,q,y,1"], ["x+y", "x"]),
        (["a,q,x,1", "a,q,x,1"], ["x", "x"]),
        (["a,q,x;y,1", "a,q,x,1"], ["x+y", "x"]),
        (["a,q,x,1", "b,q,y,1"], ["x", "y"]),
        (["a,q,x,1", "a,r,x,1", "a,q,y,1"], ["x", "x", "y"]),
        (["a,q,,1", "a,q,,1"], ["", ""]),
    ],
)
def test_with_no_id_or_time_only_runs_of_new_concepts_merge(rows, concepts):
    log = read_rows(PLAIN, *rows)
    assert [row[2] for row in answers(log)] == concepts
    assert log.merged.get(PER_CONCEPT, 0) == len(rows) - len(concepts)
    assert len(read_rows(PLAIN, *rows, merge=False)) == len(rows)


@pytest.mark.parametrize("header", [TIMED, RECORDED])
def test_an_id_or_a_second_merges_rows_wherever_they_are(header):
    first, second = 1_700_000_001, 1_700_000_002
    rows = [
        f"a,q,x,1,{first}",
        f"a,r,x,1,{first}",
        f"a,q,y,1,{second}",
        f"a,q,y,1,{first}",
        f"a,q,x,1,{first}",
    ]
    log = read_rows(header, *rows)
    assert answers(log) == [("a", "q", "x+y", 1), ("a", "r", "x", 1), ("a", "q", "y", 1)]
    assert log.answer_of_row.tolist() == [0, 1, 2, 0, 0]
    assert log.merged == {PER_CONCEPT: 1, DUPLICATE: 1}


@pytest.mark.parametrize(
    "time",
    [
        "0",
        "",
        "2024-01-31",
        "2024-01-31 00:00:00",
        "2024-01-31T00:00:00+05:30",
        "2024-01-31 14:31",
        "20240131",
    ],
)
def test_a_coarse_time_proves_no_duplicate_but_concepts_still_merge(time):
    rows = [f"a,q,{concept},1,{time}" for concept in "xyxy"]
    assert [row[2] for row in answers(read_rows(TIMED, *rows))] == ["x+y", "x+y"]
    assert len(read_rows(TIMED, rows[0], rows[0])) == 2


def test_one_time_on_every_row_proves_nothing():
    assert len(read_rows(TIMED, *["a,q,x,1,1700000001"] * 3)) == 3


def test_a_round_time_counts_on_a_day_with_finer_ones():
    twice = ["a,q,x,1,2024-01-31 00:00:00"] * 2
    assert len(read_rows(TIMED, *twice, "a,r,x,1,2024-01-31 00:00:07")) == 2
    assert len(read_rows(TIMED, *twice, "a,r,x,1,2024-02-01 00:00:07")) == 3


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (TIMED, ["a,q,x,1,1700000001", "a,q,x,0,1700000001"]),
        (TIMED, ["a,q,x,1,1700000001", "b,q,x,1,1700000001"]),
        (TIMED, ["a,q,x,1,2024-01-30", "a,q,y,1,2024-01-31"]),
        (TIMED + ",elapsed_ms", ["a,q,x,1,1700000001,300", "a,q,x,1,1700000001,400"]),
        (TIMED + ",record_id", ["a,q,x,1,1700000001,1", "a,q,x,1,1700000001,2"]),
        (RECORDED, ["a,q,x,1,NA", "a,q,x,1,NA"]),
    ],
)
def test_answers_that_differ_are_both_kept(header, rows):
    assert len(read_rows(header, *rows)) == 2


def test_a_log_without_questions_merges_by_id_alone_and_says_so():
    log = read_rows("user_id,skill,correct", "a,x,1", "a,y,1")
    assert answers(log) == [("a", "x", "x", 1), ("a", "y", "y", 1)]
    assert not log.has_questions
    assert "no questions to merge by" in reading_notes(log)[0]
    log = read_rows("user_id,skill,correct,record_id", "a,y,1,7", "a,x,1,7")
    assert answers(log) == [("a", "x;y", "x+y", 1)]


@pytest.mark.parametrize("header", [PLAIN, RECORDED])
def test_merging_stops_at_the_limit_of_concepts(header):
    rows = [f"a,q,c{i},1" + (",7" if header == RECORDED else "") for i in range(5000)]
    assert read_rows(header, *rows[:64]).concept_sets.shape == (1, 64)
    for size in (65, 5000):
        with pytest.raises(DataError, match="limit of 64"):
            read_rows(header, *rows[:size])


@pytest.mark.parametrize(
    ("name", "students", "questions", "concepts", "rows", "merged"),
    [
        ("assist2009", 3852, 17_737, 123, 282_613, 0),
        ("assist2009_per_concept_rows", 4151, 16_891, 110, 325_637, 51_047),
        ("spanish_subset", 37, 409, 221, 103_561, 0),
        ("ednet_5k", 5002, 10_779, 188, 222_141, 0),
        ("ednet_timed", 93, 10_790, 187, 77_390, 0),
        ("cloze_statistics", 478, 144, 36, 55_122, 0),
    ],
)
def test_only_the_per_concept_log_is_merged(real_data, name, students, questions, concepts, rows, merged):
    summary = summarise(read_log(real_data / "logs" / f"{name}.csv.gz"))
    counts = [summary[key] for key in ("students", "questions", "concepts", "rows", "answers")]
    assert counts == [students, questions, concepts, rows, rows - merged]
