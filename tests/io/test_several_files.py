"""A folder or a list of files as one log, and a teacher's list of their questions."""

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import ArgumentError, DataError
from goodfast.io.questions import read_questions
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes
from goodfast.io.write import prediction_table
from tests.io.logs import advised, answers, marks, one_student, refusal, save
from tests.io.test_quiz_tools import ADA, BO, CANVAS, GOOGLE, MICROSOFT, MOODLE, save_kahoot

LATER = MOODLE.replace("3 May", "9 May").replace("bo@example.org", "b0@example.org")


@pytest.fixture
def term(tmp_path):
    save(tmp_path, MOODLE, "term/Y9 Quiz 2-grades.csv")
    save(tmp_path, LATER, "term/Y9 Quiz 10-grades.csv")
    save(tmp_path, GOOGLE.replace("/05/03", "/06/03"), "term/Sums.csv")
    return tmp_path / "term"


def test_each_quiz_keeps_its_own_questions_and_absences_are_named(term):
    log = read_log(term)
    own = [q for student, q, *_ in marks(log) if student == ADA]
    assert own[:4] == ["Y9 Quiz 2: Q1", "Y9 Quiz 2: Q2", "Y9 Quiz 10: Q1", "Y9 Quiz 10: Q2"]
    assert (len(log.questions), len(set(log.bundle))) == (6, 6)
    assert f"(b0@example.org) (only in Y9 Quiz 10); Bo Fenn ({BO}) (not in Y9 Quiz 10)" in " ".join(log.notes)
    assert marks(read_log(sorted(term.iterdir()))) == marks(read_log(term, schema=log.schema)) == marks(log)
    assert set(read_log(term / "Sums.csv", schema=log.schema).questions) < set(log.questions)


def test_a_pass_mark_is_remembered_for_files_of_several_tools(term):
    save_kahoot(term / "Flags.xlsx")
    log = read_log(term, pass_mark=0.25)
    assert answers(read_log(term, schema=log.schema)) == answers(log)
    assert log.correct.sum() == 7


def test_a_name_becomes_the_address_that_another_file_gives_for_it(tmp_path):
    files = [
        save(tmp_path, MOODLE, "a.csv"),
        save(tmp_path, CANVAS, "b.csv"),
        save_kahoot(tmp_path / "c.xlsx"),
    ]
    assert read_log(files).students.tolist() == [ADA, BO]
    namesakes = read_log(save(tmp_path, CANVAS.replace("Bo Fenn", "Ada Quill")))
    assert namesakes.students.tolist() == ["Ada Quill (7)", "Ada Quill (8)"]


@pytest.mark.parametrize("typed", ["ZOË  OAK", "Zoe\u0308 Oak", "Zoe Oak", "Oak, Zoë"])
def test_a_name_is_one_student_however_it_is_typed(tmp_path, typed):
    save(tmp_path, MOODLE.replace("Quill,Ada", "Oak,Zoë"), "a.csv")
    save(tmp_path, f'Name,Q1,Q2\n"{typed}",1,0\n', "b.csv")
    log = read_log(tmp_path)
    assert (log.students.tolist(), log.student_names[ADA]) == ([ADA, BO], "Zoë Oak")
    assert len(log.of_student("zoë oak")) == len(log.of_student(ADA)) == 4
    with pytest.raises(ArgumentError, match="Zoë Oak"):
        log.of_student("Zoë")


@pytest.mark.parametrize("typed", ["Zoë O\u2019Neil-Oak", "zoe oneil oak"])
@pytest.mark.parametrize("header", ["ID,Name", "Student ID,Student name", "Pupil ID,Pupil"])
def test_a_mark_book_s_names_join_the_tools_whatever_their_header_and_punctuation(tmp_path, typed, header):
    save(tmp_path, MOODLE.replace("Quill,Ada", "O'Neil-Oak,Zoë"), "a.csv")
    save(tmp_path, f"{header},Q1,Q2,Q3\n101,{typed},1,0,1\n", "b.csv")
    assert read_log(tmp_path).students.tolist() == [ADA, BO]


def test_the_notes_count_a_sheet_s_marks_and_call_no_question_ignored(term):
    save(term, CANVAS, "Canvas.csv")
    save(term, MICROSOFT, "Forms.csv")
    log = read_log(term)
    assert "Skipped 4 marks in rows that were the class's averages." in reading_notes(log)
    assert not [name for name in log.ignored_columns if "1+1?" in name]
    save(term, GOOGLE.splitlines(keepends=True)[0], "Unsat.csv")
    assert "Unsat.csv: No answer in it has a mark yet." in refusal(term)


def test_accents_tell_apart_the_students_of_one_file(tmp_path):
    for name in "ab":
        save(tmp_path, "Name,Q1,Q2\nLê An,1,0\nLe An,0,0\n", f"{name}.csv")
    assert read_log(tmp_path).students.tolist() == ["Le An", "Lê An"]


def test_a_class_list_joins_addresses_names_and_nicknames(tmp_path):
    save(tmp_path, GOOGLE.replace('"Name', '"Who'), "a.csv")
    save(tmp_path, "Name,Q1,Q2\nAda Quill,1,0\nBobo,0,1\n", "b.csv")
    log = read_log(tmp_path)
    assert len(log.students) == 4 and "Name, Email and Nickname" in " ".join(log.notes)
    save(tmp_path, f"Name,Email,Nickname\nAda Quill,{ADA},\nBo Fenn,{BO},B; bobo\n", "class.csv")
    log = read_log(tmp_path, schema=log.schema)
    assert (log.students.tolist(), log.student_names) == ([ADA, BO], {ADA: "Ada Quill", BO: "Bo Fenn"})


def test_full_marks_for_one_quiz_leave_the_others_alone(tmp_path):
    save(tmp_path, MICROSOFT.replace("as,,", "as,1,"), "a.csv")
    save(tmp_path, "Name,Q1,Q2\nAda Quill,1,0\n", "b.csv")
    save_kahoot(tmp_path / "c.xlsx")
    log = read_log(tmp_path, full_marks=4)
    assert log.of_student(ADA).credit.tolist() == [1, 0.5, 1, 0, 1, 0]
    assert (log.format, marks(read_log(tmp_path, schema=log.schema))) == ("mixed", marks(log))


def test_a_named_column_holds_for_the_quizzes_that_have_it(tmp_path):
    save(tmp_path, MOODLE, "a.csv")
    save(tmp_path, GOOGLE.replace('"Name', '"Who'), "b.csv")
    save(tmp_path, "Name,Age,Q1,Q2,Q3\nAda Quill,14,1,0,1\n", "c.csv")
    log = read_log(tmp_path, columns="user_id=Who,question_id=Q*")
    assert (log.students.tolist(), len(log.questions)) == ([ADA, BO], 7)
    assert answers(read_log(tmp_path, schema=log.schema)) == answers(log)
    assert "None of the files has a column 'Whom'" in refusal(tmp_path, columns="user_id=Whom,question_id=Q*")


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    save(tmp_path, MOODLE, "autumn/Quiz.csv")
    save(tmp_path, LATER, "spring/Quiz.csv")
    assert read_log(tmp_path).questions.tolist()[::2] == ["autumn/Quiz: Q1", "spring/Quiz: Q1"]


def test_a_quiz_that_was_downloaded_twice_is_refused(term):
    again = save(term, MOODLE, "Y9 Quiz 2-grades (1).csv")
    assert "downloaded twice" in refusal(term)
    again.unlink()
    assert len(read_log(term).questions) == 6


@pytest.mark.parametrize("kind", ["mark book", "kahoot"])
def test_a_copy_of_a_quiz_with_no_submissions_is_known_by_its_marks(tmp_path, kind):
    def write(name, seed, pupils=20):
        right = np.random.default_rng(seed).integers(0, 2, (pupils, 5))
        book = pd.DataFrame(right, [f"Pupil {n}" for n in range(pupils)], [f"Q{n}" for n in range(1, 6)])
        table = book.reset_index(names="Name")
        if kind == "kahoot":
            table = book.stack().rename_axis(["Player", "Question Number"]).reset_index(name="Correct")
            table["Correct / Incorrect"] = ""
        table.to_csv(tmp_path / name, index=False)

    write("Week 1.csv", 1)
    write("Week 2.csv", 2)
    assert len(read_log(tmp_path)) == 200
    for pupils in (20, 21):  # one more sat it late
        write("Week 1 (1).csv", 1, pupils)
        assert "downloaded twice" in refusal(tmp_path)


def test_mark_books_are_quizzes_in_the_order_of_their_names(tmp_path):
    for week in (10, 9):
        save(tmp_path, f"Name,Q1\nAnn,{week % 2}\n", f"Week {week}.csv")
    save(tmp_path, "Quiz,Question,Topic\n9,1,Ratio\n", "topics.csv")
    save(tmp_path, "", "~$Week 9.xlsx")
    log = read_log(tmp_path, format="wide")
    assert answers(log) == [("Ann", "Week 9: Q1", "", 1), ("Ann", "Week 10: Q1", "", 0)]
    assert "topics.csv" in " ".join(log.notes)
    assert read_log(tmp_path / "Week 9.csv", schema=log.schema).questions.tolist() == ["Week 9: Q1"]


def test_plain_logs_share_their_questions_ids_and_features(tmp_path):
    header = "user_id,question_id,correct,record_id,mode\n"
    save(tmp_path, header + "Zoë,q,1,x,1\n,q,1,w,1\n", "1.csv", "cp1252")
    save(tmp_path, header + "Zoë,r,0,y,test\nZoë,q,1,x,1\n", "2.csv")
    assert "--encoding" in refusal(tmp_path)
    log = read_log(tmp_path, encoding="cp1252", features="mode")
    assert answers(log) == [("Zoë", "q", "", 1), ("Zoë", "r", "", 0)]
    assert log.extra["mode"].tolist() == ["1", "test"]
    assert prediction_table(log, np.zeros(2))["question_id"].tolist() == ["q", "q", "r", "q"]
    assert log.answer_of_row.tolist() == [0, -1, 1, 0]


def test_files_with_no_student_are_not_taken_for_one_learner_s(tmp_path):
    for name in "ab":
        save(tmp_path, f"question_id,correct\n{name},1\n", f"{name}.csv")
    assert len(read_log(tmp_path, **advised(refusal(tmp_path), "columns"))) == 2


def test_a_bad_file_is_named_and_a_list_holds_only_paths(term):
    save(term, "Dear all,\nhello\n", "letter.txt")
    assert "letter.txt: No column holds" in refusal(term)
    for source in ([], [one_student(correct=[1])]):
        with pytest.raises(ArgumentError, match="a list of paths"):
            read_log(source)


def topics_of(log, **columns):
    found = read_questions(pd.DataFrame(columns), log.schema, log.questions)
    return {question: "+".join(own) for question, own in zip(found.ids, found.concepts, strict=True)}


@pytest.mark.parametrize("quiz", ["Y9 Quiz 2", "y9 quiz 2-grades.csv", "Quiz 2", 2, "2.0"])
@pytest.mark.parametrize("question", [2, "2.0", "Q2", "Q. 2", "Q. 2 /2.00", "Question 2"])
def test_a_question_is_named_by_its_quiz_and_number(term, quiz, question):
    assert topics_of(read_log(term), Quiz=[quiz], Question=[question], Topic="Ratio") == {
        "Y9 Quiz 2: Q2": "Ratio"
    }


def test_a_question_is_named_by_its_wording_its_id_or_its_whole_quiz(term, caplog):
    log = read_log(term)
    assert topics_of(log, Question=["why?", "52: 1+1?", "Y9 Quiz 2: Q1"], Topic=[*"abc"]) == {
        "Sums: Q2. Why?": "a",
        "Sums: Q1. 1+1?": "b",
        "Y9 Quiz 2: Q1": "c",
    }
    assert topics_of(log, Quiz=[10], Topic="a") == {"Y9 Quiz 10: Q1": "a", "Y9 Quiz 10: Q2": "a"}
    listed = topics_of(log, Quiz=["Sums", None, "Quiz 11"], Question=[1, 2, 1], Topic=[*"abc"])
    assert listed == {"Sums: Q1. 1+1?": "a", "Sums: Q2. Why?": "b"}
    assert "'Quiz 11: 1'" in caplog.text
    with pytest.raises(DataError, match="in no quiz: 'Quiz 11: 1'"):
        topics_of(log, Quiz=["Quiz 11"], Question=[1], Topic="a")


def test_a_topic_is_one_in_any_letter_case_and_a_quiz_with_either_kind_of_accent(term):
    save(term, GOOGLE, "Révision.csv")
    topics = topics_of(
        read_log(term), Quiz="Re\u0301vision", Question=[2, 1], Topic=["Ratio", "ratio; Surds"]
    )
    assert topics == {"Révision: Q1. 1+1?": "Ratio+Surds", "Révision: Q2. Why?": "Ratio"}


def test_a_number_that_could_be_in_several_quizzes_is_refused(term):
    with pytest.raises(DataError, match=r"could be in the quiz.*called Quiz"):
        topics_of(read_log(term), Question=[1], Topic="a")


def test_a_list_may_hold_only_questions_that_are_not_set_yet(term, caplog):
    assert topics_of(read_log(term), Question=["W1 Q1"], Topic="a") == {"W1 Q1": "a"}
    assert "called Quiz" in caplog.text


@pytest.mark.parametrize("files", ["a", "ab"])
def test_a_number_names_a_mark_book_s_question_or_all_its_parts(tmp_path, files):
    for name in files:
        save(
            tmp_path, "Name,Q1a,Q1b,Q2(a),Q2(b),Q3 (1 mark)\nOut of,1,1,1,1,1\nAnn,1,0,1,0,1\n", f"{name}.csv"
        )
    quiz = {"Quiz": "a"} if len(files) > 1 else {}
    topics = topics_of(read_log(tmp_path), **quiz, Question=["1", "2a", "2 (b)", "3"], Topic=[*"wxyz"])
    assert list(topics.values()) == [*"wwxyz"]


@pytest.mark.parametrize("date", ["2023-05-05", "45051"])
def test_a_date_places_a_mark_book_among_the_quizzes(term, date):
    save(term, f"Name,Date,Q1,Q2,Q3\nAda Quill,{date},1,0,1\n", "Paper.csv")
    own = [question for student, question, *_ in marks(read_log(term)) if student == ADA]
    assert own[1:6] == ["Y9 Quiz 2: Q2", "Paper: Q1", "Paper: Q2", "Paper: Q3", "Y9 Quiz 10: Q1"]


def test_one_quiz_needs_no_name(term):
    assert topics_of(read_log(term / "Sums.csv"), Question=["Q. 2"], Topic="a") == {"Sums: Q2. Why?": "a"}


def test_a_table_of_questions_gives_courses_and_groupings():
    table = pd.DataFrame(
        {"id": [*"abc"], "Course": [7, None, 8], "unit": ["7", "7.0", ""], "kind": ["x", "y", "x"], "p": 0.5}
    )
    found = read_questions(table)
    assert found.courses == {"a": "7", "c": "8"}
    assert found.select(np.array([False, True, True])).courses == {"c": "8"}
    assert [name.removeprefix("group by: ") for name in found.number_names] == ["unit", "p", "unit", "kind"]
    unit, kind = found.numbers[:, 2:].T
    assert unit[0] == unit[1] and np.isnan(unit[2]) and kind[0] == kind[2] != kind[1]
