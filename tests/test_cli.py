import json
import logging
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from goodfast import KnowledgeTracer, simulate
from goodfast.cli import main
from goodfast.models import registry

LOG = simulate(40, 12)


@pytest.fixture
def goodfast(monkeypatch, capsys, folder):
    """Runs a command in this process. Gives its exit code, or its error message, and its standard output."""
    monkeypatch.chdir(folder)
    logger = logging.getLogger("goodfast")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["goodfast", *line.split()])
        monkeypatch.setattr(logger, "handlers", [])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    yield run
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def as_json(goodfast):
    def run(line):
        code, out = goodfast(f"{line} --json")
        assert code == 0
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    LOG.to_csv(folder / "log.csv.gz", index=False)
    LOG.drop(columns="correct").to_csv(folder / "no_answers.csv", index=False)
    LOG.assign(correct=1, user_id="x" + LOG["user_id"]).to_csv(folder / "all_right.csv", index=False)
    (folder / "empty.csv").touch()
    KnowledgeTracer(epochs=1, members=1, progress=False).fit(LOG).save(folder / "model")
    return folder


def test_the_main_job(goodfast, as_json):
    options = (
        "--backbone akt --plugin good --epochs 1 --d-model 16 --backbone-options d_ff=32 --sampling-steps 2"
    )
    trained = as_json(f"train log.csv.gz --out akt {options} --plugin-options joint=true")
    assert (trained["backbone"], trained["plugin"], trained["sampling_steps"]) == ("akt", "good", 2)
    assert goodfast("predict akt log.csv.gz --out predictions.csv") == (0, "")
    written, tracer = pd.read_csv("predictions.csv"), KnowledgeTracer.load("akt")
    assert tracer.plugin_options == {"joint": True}
    assert written.iloc[:, :3].equals(LOG[["user_id", "question_id", "correct"]])
    np.testing.assert_allclose(written["probability"], tracer.predict_proba(LOG), atol=1e-6)
    assert as_json("evaluate akt log.csv.gz") == pytest.approx(tracer.evaluate(LOG))
    every = as_json("evaluate akt log.csv.gz --all")
    assert every["answers"] + every["repeats"] == len(LOG)


def test_inspect(goodfast, as_json):
    summary = as_json("inspect log.csv.gz --no-merge --columns concept_id=")
    assert (summary["students"], summary["answers"], summary["concepts"]) == (40, len(LOG), 0)
    assert "correct_rate" in goodfast("inspect log.csv.gz")[1]


def test_cv(goodfast, as_json):
    result = as_json("cv log.csv.gz --backbone pfa --protocol paper --folds 4 --fold 1")
    assert [fold["fold"] for fold in result["folds"]] == [1] and result["protocol"] == "paper"
    assert (
        f"{result['auc']:.4f}"
        in goodfast("cv log.csv.gz --backbone pfa --protocol paper --folds 4 --fold 1")[1]
    )


def test_an_undefined_auc_is_null(as_json):
    assert as_json("evaluate model all_right.csv")["auc"] is None


def test_recommend(as_json):
    got = as_json("recommend model log.csv.gz --student s3 -n 2 --concept ratios --exclude-seen")["questions"]
    student = KnowledgeTracer.load("model").student(LOG[LOG["user_id"] == "s3"])
    assert got == student.recommend(2, concept="ratios", exclude_seen=True, seed="s3").to_dict("records")


def test_mastery_and_questions(goodfast, as_json):
    tracer = KnowledgeTracer.load("model")
    assert goodfast("mastery model log.csv.gz --out mastery.csv --at 2030-01-01")[0] == 0
    written, expected = pd.read_csv("mastery.csv"), tracer.class_mastery(LOG, timestamp="2030-01-01")
    assert written.columns.equals(expected.columns)
    np.testing.assert_allclose(written["mastery"], expected["mastery"])
    listed = pd.DataFrame(as_json("questions model log.csv.gz")["questions"])
    np.testing.assert_allclose(listed["difficulty"], tracer.question_analysis(LOG)["difficulty"])


def test_report_and_reproduce(goodfast, folder):
    assert goodfast("report model log.csv.gz --out report.html --student s7")[0] == 0
    assert "s7" in (folder / "report.html").read_text()
    assert goodfast("reproduce log.csv.gz --out results --part tbkt --backbone pfa --fold 0")[0] == 0
    assert "pfa" in next((folder / "results").glob("*.md")).read_text()


def test_models_and_doctor(as_json):
    assert {m["name"] for m in as_json("models")["models"]} == {
        *registry.backbone_names(),
        *registry.plugin_names(),
    }
    found = as_json("doctor --device cpu")
    assert (found["device"], found["backend"]) == ("cpu", "reference") and found["reason"]


def test_the_demo_shows_good_beside_its_backbone(as_json):
    results = as_json("demo")["results"]
    assert [(r["backbone"], r["plugin"]) for r in results] == [
        ("tally", "none"),
        ("qdkt", "none"),
        ("qdkt", "good"),
    ]
    assert all(0.65 < r["auc"] < 0.9 for r in results)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect empty.csv", "empty"),
        ("inspect absent.csv", "absent.csv"),
        ("train no_answers.csv --out new", "correct"),
        ("train all_right.csv --out new", "Every answer"),
        ("train log.csv.gz --out new --backbone simplekd", "Did you mean 'simplekt'"),
        ("train log.csv.gz --out new --backbone-options heads", "name=value"),
        ("train log.csv.gz --out model", "--overwrite"),
        ("train log.csv.gz --out log.csv.gz --overwrite", "input"),
        ("predict model log.csv.gz --out log.csv.gz", "input"),
        ("predict model log.csv.gz --out model/model.json", "input"),
        ("report model log.csv.gz --out log.csv.gz", "input"),
        ("evaluate log.csv.gz model", "No model"),
        ("recommend model log.csv.gz --student nobody", "Unknown student 'nobody'"),
        ("cv log.csv.gz --fold 5", "from 0 to 4"),
        ("cv log.csv.gz --folds 50", "Too few students"),
        ("cv log.csv.gz --protocol papers", "Did you mean 'paper'"),
        pytest.param(
            "train log.csv.gz --out new --device cuda",
            "no NVIDIA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is one"),
        ),
    ],
)
def test_a_mistake_gets_one_plain_message(goodfast, folder, line, message):
    said, out = goodfast(line)
    assert said.startswith("Error: ") and message in said and "\n" not in said and out == ""
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("--help", "numpy"),
        ("inspect log.csv.gz", "torch"),
        ("train log.csv.gz --out quick --epochs 1 --device cpu", "sklearn torch._dynamo"),
    ],
)
def test_a_command_imports_only_what_it_needs(folder, line, absent):
    command = [sys.executable, "-m", "goodfast", *line.split()]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True
    )
    imported = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and imported.isdisjoint(absent.split())


def test_update_says_what_it_decided_and_always_leaves_a_model(goodfast, as_json):
    LOG.assign(user_id="x" + LOG["user_id"])[:30].to_csv("few.csv", index=False)
    assert "--overwrite" in goodfast("update model few.csv --out model")[0]
    rejected = as_json("update model log.csv.gz --out updated")
    assert (rejected["accepted"], rejected["new_answers"]) == (False, 0)
    before = KnowledgeTracer.load("model").fitted.fingerprint
    assert KnowledgeTracer.load("updated").fitted.fingerprint == before
    assert as_json("update updated few.csv --out updated --overwrite")["trained_answers"] == 30
    assert KnowledgeTracer.load("updated").fitted.fingerprint != before

    assert "trained on all" in goodfast("evaluate updated few.csv")[0]
    assert as_json("evaluate updated few.csv --trained-on none --repeats answers")["answers"] == 30
    assert as_json("forget updated xs1 nobody") == {"model": "updated", "removed": 1, "not_in_record": 1}
    assert as_json("evaluate updated few.csv --repeats answers")["answers"] == (LOG["user_id"] == "s1").sum()


def test_control_codes_in_ids_never_reach_the_terminal(goodfast):
    LOG.assign(question_id="\x1b[2J" + LOG["question_id"]).to_csv("codes.csv", index=False)
    assert goodfast("train codes.csv --out codes --backbone irt")[0] == 0
    listed = goodfast("recommend codes codes.csv --student s1")[1]
    error = goodfast("evaluate \x1b[2J codes.csv")[0]
    assert all("\\x1b[2J" in text and "\x1b" not in text for text in (listed, error))
