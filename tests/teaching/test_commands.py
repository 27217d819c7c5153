"""The teacher's commands, with a model and without."""

import json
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
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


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
