"""`inspect` and `train` say how a log was read."""

import json
import logging

import pandas as pd
import pytest
from typer.testing import CliRunner

from goodfast import simulate
from goodfast.cli import app
from tests.io.logs import save

TEXT = "Pupil,Item,Score,Duration (s),When,order,Teacher\n" + "".join(
    f"s{row % 4},q{row % 5},{row % 3 * 40},2,13/01/2024 09:{row:02},{row},Kim\n" for row in range(20)
)
WORDS = (
    "correct      'Score'         correct from 50",
    "elapsed_ms   'Duration (s)'  seconds",
    "timestamp    'When'          day first, marks the answer",
    "Ignored columns: 'Teacher'.",
    "sorted by When, then by order",
    "2024-01-13 09:04:00+00:00  2000.0",
)


@pytest.fixture(params=["inspect", "train"])
def run(request, tmp_path):
    training = ["--out", str(tmp_path / "model"), "--backbone", "pfa"] if request.param == "train" else []
    command = [request.param, str(save(tmp_path, TEXT)), "--pass-mark", "50", *training]
    return lambda *options: CliRunner().invoke(app, [*command, *options], catch_exceptions=False).stdout


def test_people_are_told_the_columns_units_order_and_first_answers(run, caplog):
    with caplog.at_level(logging.INFO, "goodfast"):
        shown = run() + caplog.text
    assert [words for words in WORDS if words not in shown] == []


def test_json_has_the_same(run):
    reading = json.loads(run("--json"))["reading"]
    assert reading["columns"]["elapsed_ms"] == {
        "column": "Duration (s)",
        "read_as": "seconds",
        "elapsed_unit": "s",
    }
    assert (reading["ignored_columns"], reading["ordered_by"][:2]) == (["Teacher"], ["When", "order"])
    assert reading["first_answers"][1] == {
        "user_id": "s0",
        "question_id": "q4",
        "concept_id": "",
        "correct": 0,
        "timestamp": "2024-01-13 09:04:00+00:00",
        "elapsed_ms": 2000,
    }


@pytest.mark.parametrize("run", ["train"], indirect=True)
def test_train_names_the_device_when_its_output_is_redirected(run, caplog):
    with caplog.at_level(logging.INFO, "goodfast"):
        assert json.loads(run("--json", "--device", "cpu"))["device"] == "cpu"
    assert "Training on the device cpu." in caplog.text


def test_inspect_names_a_copied_student(tmp_path):
    log = simulate(20, 150, questions=2000)
    pd.concat([log, log[log.user_id == "s1"].assign(user_id="twin")]).to_csv(
        tmp_path / "log.csv", index=False
    )
    shown = CliRunner().invoke(app, ["inspect", str(tmp_path / "log.csv")], catch_exceptions=False).stdout
    assert "as 'twin' does 's1'" in shown
