"""The teacher's commands, with a model and without."""

import json
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from goodfast.cli import app
from goodfast.errors import ArgumentError, OutputError
from goodfast.tracer import Tracer
from tests.teaching.classes import WRONG_KEY, simulated_class

LOG, _ = simulated_class(0, wrong_key=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    LOG.drop(columns="concept_id").to_csv(folder / "marks.csv", index=False)
    LOG[["question_id", "concept_id"]].drop_duplicates().to_csv(folder / "topics.csv", index=False)
    tracer = Tracer(questions=folder / "topics.csv", epochs=1, progress=False).fit(folder / "marks.csv")
    tracer.save(folder / "model")
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def test_with_no_model_named_the_default_one_is_fitted(run, folder):
    run("mastery model marks.csv --out named.csv")
    run("mastery marks.csv --questions topics.csv --out fitted.csv")
    pd.testing.assert_frame_equal(pd.read_csv("fitted.csv"), pd.read_csv("named.csv"))
    named = run("questions model marks.csv --json")
    assert run("questions marks.csv --questions topics.csv --json") == named
    assert WRONG_KEY in [row["question_id"] for row in json.loads(named)["questions"] if row["suspect"]]
    run("report marks.csv --questions topics.csv --out report.html")
    assert "<h4><bdi>Surds" in (folder / "report.html").read_text("utf-8")


def test_several_files_are_one_log(run):
    LOG[LOG.timestamp < "2026-10"].to_csv("september.csv", index=False)
    LOG[LOG.timestamp >= "2026-10"].to_csv("later.csv", index=False)
    run("mastery september.csv later.csv --out parts.csv")
    run("mastery model marks.csv --questions topics.csv --out whole.csv")
    pd.testing.assert_frame_equal(pd.read_csv("parts.csv"), pd.read_csv("whole.csv"))


def test_mistakes_get_clear_errors(run):
    with pytest.raises(ArgumentError, match="Name the log of answers after it"):
        run("report model --out report.html")
    with pytest.raises(OutputError, match="would change the input"):
        run("mastery marks.csv --questions topics.csv --out topics.csv")


def test_a_named_model_needs_no_heavy_library(folder):
    script = """
import sys
from goodfast.cli import app
for line in ["report --out light.html", "mastery --out light.csv", "questions"]:
    app([*line.split(), "model", "marks.csv"], standalone_mode=False)
sys.exit(" ".join({"torch", "sklearn", "matplotlib"}.intersection(sys.modules)) or None)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_no_suspect_question_is_recommended(run):
    student = LOG.user_id[0]
    listed = json.loads(run(f"recommend model marks.csv --student '{student}' --goal review -n 500 --json"))
    assert len(listed["questions"]) > 50
    assert WRONG_KEY not in [row["question_id"] for row in listed["questions"]]


def test_only_a_placement_test_takes_a_newcomer(run):
    listed = json.loads(run("recommend model marks.csv --student Newcomer --goal assess -n 3 --json"))
    assert (listed["answers"], len(listed["questions"])) == (0, 3)
    with pytest.raises(ArgumentError, match="Unknown student 'Newcomer'"):
        run("recommend model marks.csv --student Newcomer")


def test_a_gradescope_class_is_shown_by_name_and_by_its_share_of_the_marks(run, folder):
    header = "Name,Email,Total Score,Max Points,1: Long (4.0 pts),2: Short (1.0 pts)\n"
    rows = [f"<b>Pupil {i},p{i}@example.org,,5,3,{int(i < 4)}\n" for i in range(8)]
    (folder / "a.csv").write_text(header + "".join(rows))
    listed = json.loads(run("questions a.csv --json"))["questions"]
    assert [row["correct_rate"] for row in listed] == [0.75, 0.5]
    (folder / "a topics.csv").write_text("Question,Topic\n1,Proof\n2,\n")
    run("mastery a.csv --questions 'a topics.csv' --out names.csv")
    assert set(pd.read_csv("names.csv")["name"]) == {f"<b>Pupil {i}" for i in range(8)}
    run("report model a.csv --questions 'a topics.csv' --out names.html")
    page = (folder / "names.html").read_text()
    assert "&lt;b&gt;Pupil 3" in page and "@example.org" not in page and "62%</b>of the marks" in page
    assert "1 question(s) have no concept, and so count towards no mastery: &#39;a: Q2. Short&#39;." in page


def test_a_term_s_topics_offer_a_quiz_only_once_it_has_been_sat(run, folder):
    (folder / "term").mkdir()
    (folder / "term.csv").write_text("Quiz,Question,Topic\nW1,,Sums\nW2,,Sums\nW3,1,Ratio\n")

    def sit(week):
        book = LOG[LOG.question_id.str.startswith(f"{week} ")]
        book = book.pivot(index="user_id", columns="question_id", values="correct")
        book.rename(columns=lambda name: name.split()[1]).to_csv(folder / "term" / f"{week}.csv")

    def offered(options=""):
        line = f"recommend early term --student '{LOG.user_id[0]}' -n 99 --json {options}"
        return {row["question_id"]: row["concept_id"] for row in json.loads(run(line))["questions"]}

    sit("W1")
    sit("W2")
    run("train term --questions term.csv --epochs 1 --out early")
    assert set(offered().values()) == {"Sums"}
    sit("W3")
    assert [name for name, topic in offered("--questions term.csv").items() if topic == "Ratio"] == ["W3: Q1"]
