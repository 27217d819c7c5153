"""Invented exports in each tool's layout."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import ArgumentError
from goodfast.io.read import read_log
from tests.io.logs import advised, answers, marks, refusal, save, time_ms

MOODLE = """\
Last name,First name,Email address,State,Completed,Grade/3.00,Q. 1 /1.00,Q. 2 /2.00,Q. 3 /0.00
Quill,Ada,Ada@example.org,Finished,3 May 2023  9:24 AM,1.50,1.00,0.50,-
Fenn,Bo,bo@example.org,Finished,3 May 2023  1:25 PM,Not yet graded,-,Requires grading,-
Oak,Cy,cy@example.org,In progress,-,-,-,-,-
Overall average,,,,,1.50,0.50,0.50,-
"""
GOOGLE = """\
"Timestamp","Username","Total score","Name","Name [Score]","Name [Feedback]",\
"1+1?","1+1? [Score]","1+1? [Feedback]","Why?","Why? [Score]","Why? [Feedback]"
"2023/05/03 11:24:00 AM GMT+2","ada@example.org","1.50 / 3","Ada Quill","-- / 0","","2","1.00 / 1","","so","0.50 / 2",""
"2023/05/03 3:25:00 PM GMT+2","bo@example.org","0.00 / 3","Bo Fenn","-- / 0","","1","0.00 / 1","","as","-- / 2",""
"""  # noqa: E501
MICROSOFT = """\
ID,Start time,Completion time,Email,Name,Total points,Quiz feedback,Class,Points - Class,Feedback - Class,\
1+1?,Points - 1+1?,Feedback - 1+1?,Why?,Points - Why?,Feedback - Why?
1,2023-05-03 09:20,2023-05-03 09:24,ada@example.org,Ada Quill,3,,9,,,2,1,,so,2,
2,2023-05-03 13:20,2023-05-03 13:25,bo@example.org,Bo Fenn,0,,9,,,1,0,,as,,
"""
CANVAS = """\
name,id,sis_id,section,section_id,submitted,attempt,51: Read this,0.0,52: 1+1?,1.0,53: Why?,2.0,\
n correct,n incorrect,score
Bo Fenn,8,,A,1,2023-05-03 13:25:00 UTC,1,,0.0,1,0.0,,,0,1,0.0
Ada Quill,7,,A,1,2023-05-03 09:24:00 UTC,1,,0.0,2,1.0,so,0.5,1,1,1.5
"""
GRADESCOPE = """\
First Name,Last Name,SID,Email,Total Score,Max Points,Status,Submission Time,1: 1+1? (1.0 pts),2: Why? (2.0 pts)
Ada,Quill,7,ada@example.org,1.5,3.0,Graded,2023-05-03 04:24:00 -0500,1.0,0.5
Bo,Fenn,8,bo@example.org,0.0,3.0,Ungraded,2023-05-03 08:25:00 -0500,0.0,
Cy,Oak,9,cy@example.org,,3.0,Missing
"""  # noqa: E501
KAHOOT = pd.DataFrame(
    [
        ["1 Quiz", "Which flag?", "ada quill", "Correct", 1, 0.2, 4],
        ["1 Quiz", "Which flag?", "Bo Fenn", "Incorrect", 0, 1.0, 20],
        ["2 Poll", "Enjoying it?", "ada quill", "Correct", 1, 0.1, 2],
        ["3 Quiz", "Which flag?", "ada quill", "Incorrect", 0, 0.3, 6],
    ],
    columns=[
        *("Question Number", "Question", "Player", "Correct / Incorrect", "Correct"),
        *("Answer Time (%)", "Answer Time (seconds)"),
    ],
)
ADA, BO = "ada@example.org", "bo@example.org"
FIRST, SECOND = "Sums: Q1. 1+1?", "Sums: Q2. Why?"
USUAL = [(ADA, FIRST, 1, 1), (ADA, SECOND, 0, 0.25), (BO, FIRST, 0, 0)]
QUIZZES = {
    "moodle": (MOODLE, "Sums-grades.csv", [(s, q[:8], *rest) for s, q, *rest in USUAL]),
    "google-forms": (GOOGLE, "Sums.csv", USUAL),
    "microsoft-forms": (
        MICROSOFT,
        "Sums(1-2).csv",
        [(ADA, "Sums: Q2. 1+1?", 1, 1), (ADA, "Sums: Q3. Why?", 1, 1), (BO, "Sums: Q2. 1+1?", 0, 0)],
    ),
    "canvas": (
        CANVAS,
        "Sums Student Analysis Report.csv",
        [({ADA: "Ada Quill", BO: "Bo Fenn"}[s], *rest) for s, *rest in USUAL],
    ),
    "gradescope": (GRADESCOPE, "Sums_scores.csv", USUAL),
}


def save_kahoot(path, played="10 May 2023"):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Flags", ""], ["Played on", played]]).to_excel(
            book, sheet_name="Overview", index=False
        )
        KAHOOT[["Player", "Question", "Correct"]].to_excel(book, sheet_name="1 Quiz", index=False)
        KAHOOT.to_excel(book, sheet_name="RawReportData Data", index=False)
    return path


@pytest.mark.parametrize("format", QUIZZES)
def test_a_quiz_needs_no_options(tmp_path, format):
    text, name, expected = QUIZZES[format]
    log = read_log(path := save(tmp_path, text, name))
    assert (log.format, marks(log), log.bundle.tolist()) == (format, expected, [0, 0, 1])
    assert log.timestamp.tolist() == [time_ms("2023-05-03 09:24")] * 2 + [time_ms("2023-05-03 13:25")]
    assert marks(read_log(path, schema=log.schema)) == expected


@pytest.mark.parametrize("format", QUIZZES)
def test_no_option_turns_a_quiz_s_typed_answers_into_marks(tmp_path, format):
    text, name, expected = QUIZZES[format]
    path = save(tmp_path, text, name)
    for options in ({"pass_mark": 0.25}, {"pass_mark": 0.25, "format": "wide"}):
        assert read_log(path, **options).correct.tolist() == [1, 1, 0]
    message = refusal(path, pass_mark=50)
    share = float(advised(message, "pass_mark")["pass_mark"])
    assert marks(read_log(path, pass_mark=share)) == expected
    with pytest.raises(ArgumentError, match="leave out question_id"):
        read_log(path, columns="question_id=5*")


@pytest.mark.parametrize("format", QUIZZES)
def test_a_quiz_reads_the_same_as_a_workbook_and_as_a_frame(tmp_path, format):
    text, name, expected = QUIZZES[format]
    path = save(tmp_path, text, name)
    pd.read_csv(path, header=None).to_excel(book := path.with_suffix(".xlsx"), header=False, index=False)
    assert marks(read_log(book)) == expected
    unnamed = [(s, q.removeprefix("Sums: "), *rest) for s, q, *rest in expected]
    assert marks(read_log(pd.read_csv(path))) == unnamed


def test_moodle_in_another_language_and_with_no_addresses(tmp_path):
    german = (
        "Nachname;Vorname;E-Mail-Adresse;Bewertung/3,00;F 1 /1,00;F 2 /2,00\nQ;A;a@example.org;0,50;-;0,50\n"
    )
    log = read_log(save(tmp_path, german + "Gesamtdurchschnitt;;;0,50;0,00;0,50\n", "Test.csv"))
    assert marks(log) == [("a@example.org", "Test: Q1", 0, 0), ("a@example.org", "Test: Q2", 0, 0.25)]
    frame = pd.read_csv(save(tmp_path, MOODLE)).drop(columns="Email address")
    log = read_log(frame)
    assert (log.students.tolist(), log.skipped) == (
        ["Ada Quill", "Bo Fenn"],
        {"were the class's averages": 2},
    )


def test_moodle_as_a_mark_book_keeps_its_headers_as_names(tmp_path):
    log = read_log(path := save(tmp_path, MOODLE), format="wide")
    expected = [("Ada@example.org", "Q. 1", 1, 1), ("Ada@example.org", "Q. 2", 0, 0.25), (BO, "Q. 1", 0, 0)]
    assert marks(log) == marks(read_log(path, schema=log.schema)) == expected


def test_google_forms_zipped_translated_and_in_a_named_zone(tmp_path):
    text = GOOGLE.replace("[Score]", "[Punktzahl]").replace("Username", "Nutzername").replace("GMT+2", "EST")
    with zipfile.ZipFile(tmp_path / "Sums.csv.zip", "w") as archive:
        archive.writestr("Sums.csv", text)
    log = read_log(tmp_path / "Sums.csv.zip")
    assert (marks(log), log.timestamp[0]) == (USUAL, time_ms("2023-05-03 11:24"))


@pytest.mark.parametrize(
    ("text", "column", "students"),
    [
        (
            GOOGLE.replace('"Username",', "")
            .replace(f'"{ADA}",', "")
            .replace(f'"{BO}",', "")
            .replace('"Name', '"Who'),
            "Who",
            2,
        ),
        (
            MICROSOFT.replace(f"{ADA},Ada Quill", "anonymous,").replace(f"{BO},Bo Fenn", "anonymous,"),
            "Why?",
            2,
        ),
    ],
    ids=["google", "microsoft"],
)
def test_a_form_that_collected_no_addresses_asks_who_answered(tmp_path, text, column, students):
    path = save(tmp_path, text)
    assert "user_id=NAME" in refusal(path)
    assert len(read_log(path, columns={"user_id": column}).students) == students


def test_the_sheet_of_a_google_form_is_marked_only_by_a_key(tmp_path):
    text = f"Timestamp,Email Address,Score,1+1?,1-1?\n2023-05-03,{ADA},1 / 2,2,1\n2023-05-03,{BO},1 / 2,1,0\n"
    path = save(tmp_path, text)
    for options in ({}, {"format": "wide"}, {"format": "wide", "pass_mark": 1}):
        message = refusal(path, **options)
        assert "Download responses" in message
    log = read_log(save(tmp_path, text + ",Key,,2,0\n"), **advised(message, "key_row"))
    assert [(s, q, right) for s, q, _, right in answers(log)] == [
        *((ADA, "1+1?", 1), (ADA, "1-1?", 0), (BO, "1+1?", 0), (BO, "1-1?", 1))
    ]


def test_microsoft_forms_asks_for_the_maximum_of_partial_marks(tmp_path):
    text = MICROSOFT.replace("as,,", "as,1,")
    message = refusal(path := save(tmp_path, text))
    assert "--full-marks" in message and "'Full marks'" in message
    with_row = save(tmp_path, text + "Full marks,,,,,,,,,,,,,,4,\n", "other.csv")
    for log in (read_log(path, full_marks=4), read_log(with_row)):
        assert log.credit.tolist() == [1, 0.5, 0, 0.25]


def test_microsoft_forms_keeps_the_form_s_numbers_whatever_is_graded(tmp_path):
    ungraded = MICROSOFT.replace(",2,1,,so", ",2,,,so").replace(",1,0,,as", ",1,,,as")
    assert read_log(save(tmp_path, ungraded, "a.csv")).questions.tolist() == ["a: Q3. Why?"]
    zeros = MICROSOFT.replace(",9,,,", ",9,0,,")
    assert len(read_log(save(tmp_path, zeros), columns="user_id=Class").questions) == 2
    assert len(read_log(save(tmp_path, zeros + "Full marks,,,,,,,,0,,,,,,,\n")).questions) == 2


def test_microsoft_forms_in_french_and_with_a_student_who_did_not_sign_in(tmp_path):
    text = MICROSOFT.replace("Start time,Completion time,Email,Name", "Début,Fin,Adresse de messagerie,Nom")
    log = read_log(save(tmp_path, text.replace(f"{BO},Bo Fenn", "anonymous,")))
    assert (log.students.tolist(), log.skipped) == ([ADA], {"had no student": 1})
    assert set(log.timestamp) == {time_ms("2023-05-03 09:24")}


def test_a_canvas_question_that_lost_its_points_is_not_dropped(tmp_path):
    assert "'53: Why?' is not followed" in refusal(save(tmp_path, CANVAS.replace("Why?,2.0", "Why?,")))


def test_a_gradescope_course_has_a_question_for_each_assignment(tmp_path):
    text = (
        "Name,SID,Email,HW 2,HW 2 - Max Points,HW 2 - Submission Time,HW 1,HW 1 - Max Points,"
        f"HW 1 - Submission Time\nAda,7,{ADA},5,10,2023-05-09 09:00:00 -0500,4,4,2023-05-02 09:00:00 -0500\n"
        f"Bo,8,{BO},,10,,1,4,2023-05-02 10:00:00 -0500\n"
    )
    log = read_log(save(tmp_path, text))
    assert marks(log) == [(ADA, "HW 1", 1, 1), (ADA, "HW 2", 0, 0.5), (BO, "HW 1", 0, 0.25)]


def test_kahoot_tells_questions_apart_by_number_and_leaves_out_polls(tmp_path):
    log = read_log(save_kahoot(tmp_path / "Flags.xlsx"))
    first, third = "Flags: Q1. Which flag?", "Flags: Q3. Which flag?"
    assert answers(log) == [
        ("Bo Fenn", first, "", 0),
        ("ada quill", first, "", 1),
        ("ada quill", third, "", 0),
    ]
    assert log.elapsed_ms.tolist() == [20_000, 4000, 6000]
    assert set(log.timestamp) == {time_ms("2023-05-10")}


def test_kahoot_s_newer_report_names_a_poll_only_by_its_sheet(tmp_path):
    raw = KAHOOT.assign(**{"Question Number": [1, 1, 2, 3], "Question": "Is&nbsp;<b>x</b> &lt; 2?"})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame([["Enjoying it?"]]).to_excel(book, sheet_name="2 Poll")
        raw.to_excel(book, sheet_name="Raw Report Data", index=False)
    assert read_log(path).questions.tolist() == ["a: Q1. Is x < 2?", "a: Q3. Is x < 2?"]


def statement(number, verb, thing, parent=None, **result):
    return {
        "id": f"s{number}",
        "actor": {"mbox": f"mailto:{ADA}"} if number < 5 else {"account": {"name": "bo"}},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": thing},
        "timestamp": f"2023-05-03T09:00:0{number}Z",
        "result": result,
        "context": {"contextActivities": {"parent": [{"id": parent}] if parent else []}},
    }


STATEMENTS = [
    statement(1, "launched", "quiz"),
    statement(2, "answered", "a", "quiz", success=False, score={"raw": 3, "max": 4}, duration="PT1M2.5S"),
    statement(3, "answered", "b", "quiz", score={"scaled": 1}),
    statement(4, "answered", "quiz", success=True),
    statement(5, "evaluated", "a", success=True),
    statement(6, "answered", "b", success=True),
    statement(7, "voided", "s6"),
]


@pytest.mark.parametrize(
    "dump",
    [json.dumps, lambda all: "\n".join(map(json.dumps, all)), lambda all: json.dumps({"statements": all})],
    ids=["array", "lines", "reply"],
)
def test_xapi_counts_answered_questions_that_were_not_voided(tmp_path, dump):
    log = read_log(path := save(tmp_path, dump(STATEMENTS), "statements.json"))
    assert answers(log) == [(ADA, "a", "", 0), (ADA, "b", "", 1), ("bo", "a", "", 1)]
    np.testing.assert_array_equal(log.credit, [0.75, 1, np.nan])
    assert log.elapsed_ms[0] == 62_500
    passed = read_log(path, pass_mark=0.5)
    assert passed.correct.tolist() == read_log(path, schema=passed.schema).correct.tolist() == [1, 1, 1]


def test_open_edx_counts_the_server_s_checks(tmp_path):
    def event(source, second, body):
        usual = {"username": "ada", "event_type": "problem_check", "context": {"user_id": 7}}
        return json.dumps(
            usual | {"event_source": source, "time": f"2023-05-03T09:00:0{second}Z", "event": body}
        )

    checked = {"problem_id": "p", "success": "incorrect", "grade": 1, "max_grade": 2}
    before = {"state": {"correct_map": {"p_1": {"correctness": "incorrect"}}}}
    events = [event("browser", 1, "input_p_1=a"), event("server", 2, checked)]
    events.append(event("server", 3, checked | before | {"success": "correct", "grade": 2}))
    path = save(tmp_path, "\n".join(events), "tracking.log")
    assert marks(read_log(path)) == [("ada", "p", 0, 0.5), ("ada", "p", 1, 1)]
    assert read_log(path, columns="user_id=context.user_id").students.tolist() == ["7"]


def test_anki_s_own_table(tmp_path):
    rows = ["1700000000123,5,-1,1,0,900,0", "1700000050123,5,-1,0,3,0,4", "1700000090123,5,-1,2,1,700,1"]
    log = read_log(save(tmp_path, "\n".join(["id,cid,usn,ease,ivl,time,type", *rows])))
    assert answers(log) == [("learner", "5", "", 0), ("learner", "5", "", 1)]
    assert (log.elapsed_ms.tolist(), log.timestamp[1]) == ([900, 700], 1_700_000_090_123)
