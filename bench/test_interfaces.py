"""Every feature through the command line and `KnowledgeTracer`, on shapes that nothing was tuned to."""

import subprocess
import sys
from copy import copy

import numpy as np
import pytest
import torch

import goodfast
from goodfast.io.write import write_table
from goodfast.models import registry

SHAPES = {
    "30 students": {"students": 30, "answers": 30},
    "100,000 short histories": {"students": 100_000, "answers": 4},
    "50 students with 20,000 answers": {"students": 50, "answers": 20_000},
    "200,000 questions": {"students": 10_000, "answers": 60, "questions": 200_000, "concepts": 500},
}
COMMANDS = {
    "--help": "--help",
    "inspect": "inspect log.csv",
    "train, one epoch": "train log.csv --out model --epochs 1 --overwrite",
    "predict": "predict model log.csv --out predictions.csv",
    "recommend": "recommend model log.csv --student s1",
    "report": "report model log.csv --out report.html",
    "mastery": "mastery model log.csv --out mastery.csv",
    "questions": "questions model log.csv",
    "evaluate --against": "evaluate model log.csv --against model --all",
    "update, one epoch": "update model log.csv --out updated --overwrite --epochs 1 --trained-on none",
    "compare, one fold": "compare log.csv --backbone irt --backbone tally --epochs 1 --seeds 1 --fold 0",
}


def new_tracer(*names, **options):
    return goodfast.KnowledgeTracer(*names, **options, epochs=1, progress=False)


def are_probabilities(values):
    assert len(values) and ((values >= 0) & (values <= 1)).all()


@pytest.fixture(scope="module", params=SHAPES)
def shape(request, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("shape"), goodfast.simulate(**SHAPES[request.param])
    write_table(table, folder / "log.csv")
    return (
        f"{request.param} ({len(table):,} rows)",
        table,
        folder,
        new_tracer().fit(table, out=folder / "model"),
    )


@pytest.mark.parametrize("feature", ["fit, one epoch", "predict_proba", "load", "recommend", "write_report"])
def test_tracer(measure, shape, feature):
    name, table, folder, tracer = shape
    history = table[table["user_id"] == "s1"]
    run, check = {
        "fit, one epoch": (lambda: new_tracer().fit(table).history_["validation_auc"], are_probabilities),
        "predict_proba": (lambda: tracer.predict_proba(table), are_probabilities),
        "load": (lambda: goodfast.KnowledgeTracer.load(folder / "model"), None),
        "recommend": (lambda: tracer.student(history).recommend()["probability"], are_probabilities),
        "write_report": (lambda: goodfast.write_report(tracer, table, folder / "report.html"), None),
    }[feature]
    measure(
        run, group=f"`KnowledgeTracer`: {name}", contender=feature, answers=len(table), check=check, once=True
    )


@pytest.mark.parametrize(
    "feature", ["class_mastery", "question_analysis", "evaluate, against", "partial_fit", "compare"]
)
def test_analysis(measure, shape, feature):
    name, table, _, tracer = shape
    models = ["irt", new_tracer()]
    run = {
        "class_mastery": lambda: tracer.class_mastery(table)["mastery"],
        "question_analysis": lambda: tracer.question_analysis(table)["correct_rate"],
        "evaluate, against": lambda: np.array([tracer.evaluate(table, against=tracer, all=True)["auc"]]),
        "partial_fit": lambda: copy(tracer).partial_fit(table, trained_on="none").history_["validation_auc"],
        "compare": lambda: goodfast.compare(models, table, seeds=1, fold=0).table["auc"],
    }[feature]
    group = f"`KnowledgeTracer`: {name}"
    measure(run, group=group, contender=feature, answers=len(table), check=are_probabilities, once=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_command(measure, shape, command):
    name, table, folder, _ = shape
    line = [sys.executable, "-m", "goodfast", *COMMANDS[command].split()]
    measure(
        lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True),
        group=f"Command line: {name}",
        contender=command,
        answers=len(table),
        once=True,
    )


@pytest.mark.parametrize("backbone", registry.backbone_names())
def test_predict_with_each_model(measure, backbone):
    tracer, table = new_tracer(backbone).fit(goodfast.simulate(12, 20)), goodfast.simulate(100, 100, seed=1)
    measure(
        lambda: tracer.predict_proba(table),
        group=f"`predict_proba` with each model: {len(table):,} rows",
        contender=backbone,
        answers=len(table),
        check=are_probabilities,
        rounds=1,
    )


@pytest.mark.parametrize("width", [20, 100, 512])
def test_good_training_step(measure, device, width):
    good, (state, target) = goodfast.GOOD(width).to(device), torch.randn(2, 16, 100, width, device=device)

    def step():
        loss = good.loss(good(state, target), state[..., 0] > 0)
        loss.backward()
        return loss.item()

    measure(
        step,
        group="`GOOD`, forward and backward in float32: 16 × 100",
        contender=f"width {width}",
        answers=1600,
        check=lambda loss: np.testing.assert_array_less(0, loss),
        rounds=2,
    )
