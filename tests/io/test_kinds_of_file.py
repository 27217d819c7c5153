"""Files in the shapes that people have: each is read rightly, or refused with advice that works."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import ArgumentError, DataError
from goodfast.io.read import read_log
from goodfast.io.summary import summarise
from tests.io.logs import answers, save

STUDENT_STEPS = """\
Row|Anon Student Id|Problem Name|Step Name|First Transaction Time|Step Duration (sec)|First Attempt|\
KC (Default)|KC (Single-KC)
1|s|pie|top|2023-03-14 09:00:16|.|correct|count|Single-KC
2|s|pie|5" wide|2023-03-14 09:00:57|20|hint|count~~simplify|Single-KC
3|s|bar|top|2023-03-14 09:01:38|20|incorrect||Single-KC
4|s|bar|read|2023-03-14 09:02:19|20|study|count|Single-KC
""".replace("|", "\t")
TRANSACTIONS = """\
Row|Transaction Id|Anon Student Id|Time|Problem Name|Problem View|Step Name|Attempt At Step|Outcome|\
KC (Parts)|KC Category (Parts)|KC (Parts)
1|t1|s|2023-03-14 09:00:07|pie|1|top||STUDY|count||
2|t2|s|2023-03-14 09:00:17|pie|1|top|1|HINT|count||simplify
3|t3|s|2023-03-14 09:00:27|pie|1|top|2|CORRECT|count||simplify
4|t4|s|2023-03-14 09:00:37|pie|2|top|1|CORRECT|count||
""".replace("|", "\t")
RIIID = """row_id,timestamp,user_id,content_id,content_type_id,task_container_id,answered_correctly
0,0,7,48,0,0,0
1,31250,7,49,1,1,-1
2,62500,7,49,0,2,1
3,62500,7,50,0,2,0
"""
TWO_STUDENTS = [("a", "1", "", 1), ("a", "2", "", 0), ("b", "1", "", 0)]
NUMBERED = [("0", "1", "", 1), ("0", "2", "", 0), ("1", "1", "", 0)]


def test_datashop_student_steps(tmp_path):
    log = read_log(save(tmp_path, STUDENT_STEPS, "steps.txt"))
    assert answers(log) == [
        ("s", "pie::top", "count", 1),
        ("s", 'pie::5" wide', "count+simplify", 0),
        ("s", "bar::top", "", 0),
    ]
    np.testing.assert_array_equal(log.elapsed_ms, [np.nan, 20_000, 20_000])


@pytest.mark.parametrize("attempts_are_numbered", [True, False])
def test_datashop_transactions_as_a_file_and_as_pandas_reads_it(tmp_path, attempts_are_numbered):
    text = TRANSACTIONS if attempts_are_numbered else TRANSACTIONS.replace("Attempt At Step", "Input")
    path = save(tmp_path, text, "transactions.txt")
    for source in (path, pd.read_csv(path, sep="\t")):
        log = read_log(source)
        assert answers(log) == [("s", "pie::top", "count+simplify", 0), ("s", "pie::top", "count", 1)]
        assert log.answer_of_row.tolist() == [-1, 0, -1, 1]


def test_riiid_skips_lectures_and_takes_tags_from_the_file_beside_it(tmp_path):
    path = save(tmp_path, RIIID, "train.csv")
    for options in ({}, {"pass_mark": 1}):
        log = read_log(path, **options)
        assert answers(log) == [("7", "48", "", 0), ("7", "49", "", 1), ("7", "50", "", 0)]
    assert (log.timestamp.tolist(), log.bundle.tolist()) == ([0, 62_500, 62_500], [0, 1, 1])
    save(tmp_path, "question_id,bundle_id,tags\n48,48,3 12\n49,49,\n50,49,12\n", "questions.csv")
    assert [row[2] for row in answers(read_log(tmp_path))] == ["12+3", "", "12"]


def test_a_mark_that_means_no_answer_is_not_advised_a_pass_mark(tmp_path):
    with pytest.raises(DataError, match="not an answer") as refusal:
        read_log(save(tmp_path, RIIID), format="table")
    assert "pass-mark" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Name,1,2,Total\na,1,0,1\nb,0,,0\n", TWO_STUDENTS),
        ("student;1;2\na;yes;no\nb;no;\nAverage;0,5;0\n", TWO_STUDENTS),
        ("1\t0\n0\t\n", NUMBERED),
    ],
    ids=["mark book", "class average", "no header"],
)
def test_a_column_for_each_question_is_advised_the_wide_format(tmp_path, text, expected):
    path = save(tmp_path, text)
    with pytest.raises(DataError, match="--format wide"):
        read_log(path)
    log = read_log(path, format="wide")
    assert answers(log) == answers(read_log(path, schema=log.schema)) == expected


def test_a_wide_column_that_may_be_no_question_is_asked_about(tmp_path):
    path = save(tmp_path, "Name,Age,Q1,Q2\na,12,1,0\n")
    with pytest.raises(DataError, match=r"question_id=Q\*"):
        read_log(path, format="wide")
    assert read_log(path, format="wide", columns="question_id=Q*").questions.tolist() == ["Q1", "Q2"]


def lines_of(*values):
    return "\n".join(map(json.dumps, values))


NESTED = [
    {"user_id": "a", "score": 50, "logs": [{"exer_id": 1, "score": 1}, {"exer_id": 2, "score": 0}]},
    {"user_id": "b", "score": 0, "logs": [{"exer_id": 1, "score": 0}]},
    {"user_id": "c", "score": 0, "logs": []},
]
PARALLEL = [{"questions": [1, 2], "responses": [1, 0]}, {"questions": [1], "responses": [0]}]
FLAT = pd.DataFrame({"user_id": ["a", "a", "b"], "question_id": [1, 2, 1], "correct": [1, 0, 0]})
JSON_FILES = {
    "nested.json": json.dumps(NESTED, indent=1),
    "nested.jsonl": lines_of(*NESTED),
    "parallel.jsonl": lines_of(*(lists | {"uid": name} for name, lists in zip("ab", PARALLEL, strict=True))),
    "py-irt.jsonlines": lines_of(
        {"subject_id": "a", "responses": {"1": 1, "2": 0}}, {"subject_id": "b", "responses": {"1": 0}}
    ),
    "wrapped.json": json.dumps({"count": 3, "data": FLAT.to_dict("records")}),
    "columns.json": json.dumps(FLAT.to_dict("list")),
    "pandas.json": FLAT.to_json(),
    "spaced.jsonl": lines_of(*NESTED).replace("\n", "\n" * 600_000),
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_is_flattened_to_a_row_for_each_answer(tmp_path, name):
    assert answers(read_log(save(tmp_path, JSON_FILES[name], name))) == TWO_STUDENTS


@pytest.mark.parametrize("dump", [json.dumps, lambda students: lines_of(*students)])
def test_json_lists_of_pairs_are_numbered_students(tmp_path, dump):
    assert answers(read_log(save(tmp_path, dump([[[1, 1], [2, 0]], [[1, 0]]]), "a.json"))) == NUMBERED


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        (lines_of(*PARALLEL), "record_number", NUMBERED),
        (json.dumps(dict(zip("ab", PARALLEL, strict=True))), "key", TWO_STUDENTS),
    ],
)
def test_json_students_with_no_id_are_not_taken_for_one(tmp_path, text, column, expected):
    path = save(tmp_path, text, "a.json")
    with pytest.raises(DataError, match=f"'{column}'.*user_id=NAME"):
        read_log(path)
    assert answers(read_log(path, columns={"user_id": column})) == expected


def test_parallel_lists_of_different_lengths_are_refused(tmp_path):
    with pytest.raises(DataError, match="2 values of 'responses', but 1 of 'questions'"):
        read_log(save(tmp_path, lines_of({"uid": 1, "questions": [1], "responses": [1, 0]}), "a.jsonl"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2\n31,32\n5,5\n1,0\n2\n33,31\n6,5\n0,0\n", {}),  # the heading is a length, and two are equal
        ("2,0\n5,5\n31,32\n1,0\n2,1\n6,5\n33,31\n0,0\n", {"lines": "concept_id,question_id,correct"}),
        (
            "2\n5,5\n1,0\n31,32\n8,3\n4,4\n2\n6,5\n0,0\n33,31\n8,3\n4,4\n",
            {"lines": "concept_id,correct,question_id,-,-"},
        ),
        ("2\n31 32\n5 5\n1.0 0.0\n2\n33 31\n6 5\n0.0 0.0\n", {}),
        ("2\n1,0\n9,9\n31,32\n5,5\n2\n0,0\n9,9\n33,31\n6,5\n", {"lines": "correct,-,question_id,concept_id"}),
    ],
)
def test_blocks_of_lines_whatever_their_heading_and_order(tmp_path, text, options):
    path = save(tmp_path, text)
    if options:
        with pytest.raises(DataError, match="--lines"):
            read_log(path)
    log = read_log(path, **options)
    expected = [("0", "31", "5", 1), ("0", "32", "5", 0), ("1", "33", "6", 0), ("1", "31", "5", 0)]
    assert answers(log) == answers(read_log(path, schema=log.schema)) == expected


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,1,1\na,2,0\nb,1,0\n", {"columns": "user_id=1,question_id=2,correct=3"}),
        ("1\ta\t1\n2\ta\t2\n2\tb\t1\n", {"columns": "correct=1,user_id=2,question_id=3", "right_answer": 1}),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(tmp_path, text, options):
    path = save(tmp_path, text)
    with pytest.raises(DataError, match="give positions"):
        read_log(path)
    log = read_log(path, **options)
    assert answers(log) == answers(read_log(path, schema=log.schema)) == TWO_STUDENTS


def test_answers_can_be_marked_against_a_key(tmp_path):
    path = save(tmp_path, "user,asked,answered\na,1,1\na,2,7\nb,1,2\n")
    with pytest.raises(DataError, match="answer_key=NAME"):
        read_log(path)
    columns = "question_id=asked,correct=answered,answer_key=asked"
    assert answers(read_log(path, columns=columns)) == TWO_STUDENTS


def test_a_log_with_no_student_is_one_learners_unless_a_column_could_name_one(tmp_path):
    reviews = "card_id,review_rating,review_time,review_state\n"
    reviews += "1,1,1700000001,0\n1,0,1700000002,1\n1,3,1700000003,1\n"
    assert answers(read_log(save(tmp_path, reviews))) == [("learner", "1", "", 0), ("learner", "1", "", 1)]
    assert read_log(FLAT.drop(columns="user_id")).students.tolist() == ["learner"]
    with pytest.raises(DataError, match="No column holds the student"):
        read_log(FLAT.rename(columns={"user_id": "who"}))


def test_the_names_of_other_published_logs(tmp_path):
    header = "ITEST_id,actionId,skill,problemId,startTime,timeTaken,correct,attemptCount\n"
    log = read_log(save(tmp_path, header + "8,1,area,30,1096484155,2,0,1\n8,2,area,30,1096484157,3,1,2\n"))
    assert (log.format, answers(log)) == ("assist2017", [("8", "30", "area", 0)])
    log = read_log(save(tmp_path, "SubjectID,exer_id,knowledge_code,score\na,1,5,1\n"))
    assert answers(log) == [("a", "1", "5", 1)]


def test_no_break_spaces_and_error_cells(tmp_path):
    log = read_log(save(tmp_path, "user,item,skill,correct\na\xa0b,1,#REF!,1\na b,2,x,#DIV/0!\n#N/A,3,x,1\n"))
    assert answers(log) == [("a b", "1", "", 1), ("a b", "2", "x", -1)]


def test_a_sqlite_file_is_shown_how_to_read_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as database:
        FLAT.to_sql("answers", database)
    with pytest.raises(DataError, match=r"pandas\.read_sql"):
        read_log(tmp_path / "log.db")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2\n5,6\n1,0\n", {"columns": "user_id=1"}),
        ("2\n5,6\n1,0\n", {"time_unit": "s"}),
        ("2\n5,6\n1,0\n", {"sheet": "first"}),
        (RIIID, {"format": "riiid", "lines": "concept_id,correct"}),
        (RIIID, {"elapsed_unit": "s"}),
    ],
)
def test_an_option_that_a_format_would_ignore_is_an_error(tmp_path, text, options):
    with pytest.raises(ArgumentError, match="has no effect"):
        read_log(save(tmp_path, text), **options)


# For the samples that are refused at first: the options that their messages lead to.
ADVISED = {
    "wide_matrix.csv": {"format": "wide"},
    "wide_matrix_no_header.txt": {"format": "wide"},
    "four_line_concepts_first.csv": {"lines": "concept_id,question_id,correct"},
    "six_line_lpkt_style.txt": {"lines": "concept_id,correct,question_id,-,-"},
    "headerless_triples.csv": {"columns": "user_id=1,question_id=2,correct=3"},
    "hmm_scalable.txt": {"columns": "correct=1,user_id=2,question_id=3", "right_answer": "1"},
    "slepemapy.csv": {"columns": "question_id=place_asked,correct=place_answered,answer_key=place_asked"},
    # Their repeated rows are scored apart, or merged on request.
    "per_concept_rows_with_row_id.csv": {"repeats": "concepts"},
    "duplicate_rows_minute_times.csv": {"repeats": "copies"},
    "day_numbers.csv": {"columns": "user_id=id_student,question_id=id_assessment,order=date_submitted"},
}


@pytest.mark.parametrize("folder", ["cases", "exports"])
def test_the_collected_samples_read_as_their_owners_expect(real_data, folder):
    for name, expected in json.loads((real_data / folder / "expected.json").read_text()).items():
        log = read_log(real_data / folder / name, **expected["options"] | ADVISED.get(name, {}))
        found = summarise(log) | {"correct": np.count_nonzero(log.correct == 1)}
        counts = [
            key for key in ("students", "questions", "concepts", "answers", "correct") if key in expected
        ]
        assert [found[key] for key in counts] == [expected[key] for key in counts], name
        if first := expected.get("first_question_of_each_student"):
            assert set(log.questions[log.question[log.offsets[:-1]]]) == {first}, name
        if gap := expected.get("gap_ms_between_first_two_answers"):
            assert log.timestamp[1] - log.timestamp[0] == gap, name
