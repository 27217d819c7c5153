"""In a mark book only marks become answers, and each refusal's advice leads to the right reading."""

import pytest

from goodfast.io.read import read_log
from tests.io.logs import advised, marks, refusal, save

HEADER = "Name,Q1,Q2,Q3"
ROWS = ["Ann,5,0,2", "Bo,1,5,4", "Cy,0,3,5", "Di,2,2,0", "Ed,4,5,5"]
CREDIT = [int(mark) / 5 for row in ROWS for mark in row.split(",")[1:]]
CHOICES = "Name,Class,Q1,Q2,Q3,Total\n{},,B,T,7,3\nAnn,9a,b,F,7.0,2\nBo,9a,C,T,,1\n"
MARKED = [("Ann", "Q1", 1), ("Ann", "Q2", 0), ("Ann", "Q3", 1), ("Bo", "Q1", 0), ("Bo", "Q2", 1)]


def sheet(folder, *rows):
    return save(folder, "\n".join(rows))


def with_column(name, cells):
    return [f"{HEADER},{name}", *(f"{row},{cell}" for row, cell in zip(ROWS, cells, strict=True))]


def assert_is_the_class(log):
    assert log.students.tolist() == ["Ann", "Bo", "Cy", "Di", "Ed"]
    assert log.credit.tolist() == pytest.approx(CREDIT)
    assert log.correct.tolist() == [share == 1 for share in CREDIT]


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, "Full marks,5,5,5", *ROWS],
        [HEADER, "Total points,5,5,5", *ROWS, "Total,12,15,16", "Class average,2.4,3,3.2"],
        [HEADER, *ROWS, ",,,", "MAX,5,5,5"],
        ["Name,Q1 /5,Q2 (5 marks),Q3 [out of 5]", *ROWS],
        ["Name,Q1 /5,Q2 /5,Q3 /5", *ROWS, "Moyenne,2.4,3,3.2"],
        ["Name,Q1 /5,Q2 /5,Q3 /5", *ROWS, "Summe,12,15,16"],
        ["Name,Q1 /5,Q2 /5,Q3 /5", *ROWS, "Quote,48%,60%,64%"],
        [HEADER, "Marks out of,5,5,5", *ROWS, "How we did,48,60,64"],
        [HEADER, "Marks per question,5,5,5", *ROWS, "Number correct,1,2,2", "Average mark (%),48,60,64"],
        [HEADER, "Total possible marks,5,5,5", *ROWS, "Success rate,20%,40%,40%"],
        [
            f"{HEADER},Total",
            "Maximum mark available,5,5,5,",
            *ROWS[1:],
            "Ann,5,0,2,7",
            "Anteil,.48,.6,.64,.57",
        ],
        ["Name,Q1 /5,Q2 /5,Q3 /5", *ROWS, "Min,0,0,0", "Max,5,5,5"],
    ],
    ids=lambda rows: rows[1][:6] + rows[-1][:6],
)
def test_rows_that_are_not_students(tmp_path, rows):
    log = read_log(path := sheet(tmp_path, *rows), format="wide")
    assert_is_the_class(log)
    assert_is_the_class(read_log(path, schema=log.schema))


@pytest.mark.parametrize("name", ["Total", "Total /15", "Grade.15.00", "Score (out of 15)", "%", "Comment"])
def test_a_column_that_is_plainly_no_question_is_left_out(tmp_path, name):
    cells = ["good"] * 5 if name == "Comment" else [7, 10, 8, 4, 14]
    log = read_log(sheet(tmp_path, *with_column(name, cells)), format="wide", full_marks=5)
    assert_is_the_class(log)
    assert log.ignored_columns == (name,)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Test 1", [7, 10, 8, 4, 14]),
        ("Q4", [46.7, 66.7, 53.3, 26.7, 93.3]),
        ("Q2+3", [2, 9, 8, 2, 10]),
        ("Set", [1, 2, 2, 1, 3]),
    ],
)
def test_a_column_that_may_be_no_question_is_asked_about(tmp_path, name, cells):
    path = sheet(tmp_path, *with_column(name, cells))
    message = refusal(path, format="wide", full_marks=5)
    assert repr(name) in message
    log = read_log(path, format="wide", full_marks=5, **advised(message, "columns"))
    assert_is_the_class(log)
    assert_is_the_class(read_log(path, schema=log.schema))
    assert len(read_log(path, format="wide", pass_mark=5, **advised(message, "columns", 1)).questions) == 4


def test_the_advice_leaves_out_every_doubtful_column(tmp_path):
    path = sheet(tmp_path, *with_column("Test 1,Age", ["7,11", "10,12", "8,11", "4,12", "14,11"]))
    options = advised(refusal(path, format="wide", full_marks=5), "columns")
    assert_is_the_class(read_log(path, format="wide", full_marks=5, **options))


def test_questions_with_different_maxima_are_advised_a_row_of_them(tmp_path):
    for rows in (["Ann,1,3", "Bo,0,4"], ["Ann,2,3", "Bo,0,4"]):
        assert "a row labelled 'Full marks'" in refusal(sheet(tmp_path, "Name,Q1,Q2", *rows), format="wide")
    log = read_log(sheet(tmp_path, "Name,Q1,Q2", *rows, "Full marks,2,4"), format="wide")
    assert log.credit.tolist() == [1, 0.75, 0, 1]


def test_marks_out_of_an_unknown_number_are_asked_about(tmp_path):
    path = sheet(tmp_path, HEADER, *ROWS)
    assert "--full-marks" in refusal(path)
    assert_is_the_class(read_log(path, full_marks=5))


@pytest.mark.parametrize(("tick", "options"), [("1", {}), ("y", {}), ("✓", {"right_answer": "✓"})])
def test_empty_cells_among_nothing_but_ticks_are_asked_about(tmp_path, tick, options):
    def ticked(gap):
        return sheet(tmp_path, HEADER, f"Ann,{tick},{gap},{tick}", f"Bo,{gap},{tick},{tick}", "Cy,,,")

    assert "such as 0, or with -" in refusal(ticked(""), **options)
    assert read_log(ticked("-"), **options).correct.tolist() == [1, 1, 1, 1]
    log = read_log(ticked("0"), **options)
    assert log.correct.tolist() == [1, 0, 1, 0, 1, 1]
    assert len(read_log(ticked(""), schema=log.schema)) == 4


def test_students_may_be_called_max_and_mark(tmp_path):
    path = sheet(tmp_path, HEADER, "Max,1,0,1", "Mark,1,1,1", "Min,0,1,0")
    assert read_log(path, format="wide").students.tolist() == ["Mark", "Max", "Min"]
    assert "'Full marks'" in refusal(sheet(tmp_path, HEADER, "Max,5,5,5", *ROWS), format="wide")


def test_first_and_last_names_make_one_student(tmp_path):
    path = sheet(tmp_path, "Surname,First name,Q1,Q2", "Key,Jo,1,0", "Key,Al,0,absent", "Average,,0.5,0")
    log = read_log(path, format="wide")
    assert (log.students.tolist(), len(log)) == (["Al Key", "Jo Key"], 3)


def test_a_key_marks_the_choices(tmp_path):
    def read(path, **options):
        log = read_log(path, **options)
        assert marks(read_log(path, schema=log.schema)) == marks(log)
        return [answer[:3] for answer in marks(log)]

    assert read(save(tmp_path, CHOICES.format("ANSWER KEY")), format="wide") == MARKED
    path = save(tmp_path, CHOICES.format("Mrs Reed"))
    assert read(path, key_row="Mrs Reed") == MARKED
    assert "No row is labelled 'Teacher'" in refusal(path, key_row="Teacher")
    for options in ({}, {"pass_mark": 1}, {"columns": "question_id=Q*"}):
        message = refusal(path, format="wide", **options)
        assert (
            read(save(tmp_path, CHOICES.format("Key"), "keyed.csv"), **advised(message, "key_row")) == MARKED
        )


def test_a_column_beside_the_choices_is_asked_about_if_the_key_fills_it(tmp_path):
    path = sheet(tmp_path, "Name,Version,Q1,Q2", "Key,A,B,C", "Ann,A,B,D")
    log = read_log(path, format="wide", **advised(refusal(path, format="wide"), "columns"))
    assert marks(log) == [("Ann", "Q1", 1, None), ("Ann", "Q2", 0, None)]


def test_a_key_of_numbers_is_asked_about(tmp_path):
    path = sheet(tmp_path, "Name,Q1,Q2", "Key,2,4", "Ann,2,1")
    log = read_log(path, **advised(refusal(path, format="wide", pass_mark=1), "key_row"))
    assert marks(log) == [("Ann", "Q1", 1, None), ("Ann", "Q2", 0, None)]


def test_t_and_f_may_be_choices(tmp_path):
    path = sheet(tmp_path, "Name,Q1,Q2", "Ann,T,F")
    message = refusal(path, format="wide")
    assert read_log(path, format="wide", **advised(message, "right_answer")).correct.tolist() == [1, 0]
    keyed = sheet(tmp_path, "Name,Q1,Q2", "Ann,T,F", "Key,F,F")
    assert read_log(keyed, **advised(message, "key_row")).correct.tolist() == [0, 1]


def test_quizzes_that_were_pasted_under_one_header_are_asked_about(tmp_path):
    path = sheet(tmp_path, "Name,Q1,Q2", "Ann,1,0", "Bo,1,1", "Ann,0,0")
    message = refusal(path, format="wide")
    assert "a file of its own" in message
    assert len(read_log(path, format="wide", **advised(message, "repeats"))) == 6


def test_columns_of_one_name_are_not_one_question(tmp_path):
    assert "a name of its own" in refusal(sheet(tmp_path, "Name,Q1,Q1", "Ann,1,0"), format="wide")


def test_a_fraction_in_a_header_is_no_maximum(tmp_path):
    log = read_log(sheet(tmp_path, "Name,Simplify 6/8,Halve 1/4", "Ann,1,0"), format="wide")
    assert marks(log) == [("Ann", "Simplify 6/8", 1, None), ("Ann", "Halve 1/4", 0, None)]


@pytest.mark.parametrize("above", ["", "Year 9 test\n\n", ",,Ratio,Ratio,Surds\n"])
def test_numbered_questions_need_no_option(tmp_path, above):
    log = read_log(sheet(tmp_path, above + "Name,Class,Q1,Q2,Q3", "Ann,9B,1,0,1"))
    assert (log.students.tolist(), log.correct.tolist()) == (["Ann"], [1, 0, 1])


def test_other_headers_are_first_advised_the_wide_format(tmp_path):
    message = refusal(path := sheet(tmp_path, "Name,1a,1b,2", "Ann,1,0,1"))
    assert "user_id=" not in message and len(read_log(path, **advised(message, "format"))) == 3


def test_a_sheet_with_a_row_for_each_question_is_refused(tmp_path):
    assert "Transpose" in refusal(sheet(tmp_path, "Question,Ann,Bo", "Q1,1,0", "Q2,0,0"), format="wide")
