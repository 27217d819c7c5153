"""What works where some packages are not installed."""

import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from goodfast import KnowledgeTracer, simulate
from tests.serve import running

ROOT = Path(__file__).parent.parent
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
FOR_TRAINING = {
    *("torch", "triton", "numpy", "pandas", "pyarrow", "scipy", "scikit-learn", "safetensors"),
    *("filelock", "joblib", "threadpoolctl", "typer", "rich"),
}
LOG = simulate(20, 12, questions=10, concepts=2)
HIDE = """
import sys

class Hidden:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {names}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Hidden)
"""
# One process runs several commands, since starting is most of each one's time.
COMMANDS = """
import json, sys
from goodfast.cli import main

for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
"""


def without(packages, folder):
    """An environment in which these packages cannot be imported, by child processes either."""
    names = {
        module
        for module, sources in packages_distributions().items()
        if packages & set(map(canonicalize_name, sources))
    }
    (folder / "hiding").mkdir()
    (folder / "hiding/sitecustomize.py").write_text(HIDE.format(names=names))
    return {"PYTHONPATH": os.pathsep.join([str(folder / "hiding"), os.environ.get("PYTHONPATH", "")])}


class Machine:
    def __init__(self, folder, python, env):
        self.folder, self.python, self.env = folder, python, env
        LOG.to_csv(folder / "log.csv", index=False)

    def run(self, code, *arguments):
        command = [self.python, "-c", code, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=os.environ | self.env, capture_output=True, text=True
        )

    def goodfast(self, *commands):
        result = self.run(COMMANDS, json.dumps(commands))
        assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer(epochs=1, progress=False).fit(LOG)


@pytest.fixture(scope="module")
def serving(tracer, tmp_path_factory):
    """A real install that only serves, if GOODFAST_SERVING_PYTHON names one. Otherwise torch is hidden."""
    folder, python = tmp_path_factory.mktemp("serving"), os.environ.get("GOODFAST_SERVING_PYTHON")
    tracer.save(folder / "model")
    return Machine(folder, python or sys.executable, {} if python else without({"torch", "triton"}, folder))


def test_the_list_for_serving_is_every_dependency_but_torch_and_triton():
    lines = (ROOT / "requirements-serve.txt").read_text("utf-8").splitlines()
    wanted = [line for line in DECLARED if Requirement(line).name not in ("torch", "triton")]
    assert [line for line in lines if not line.startswith("#")] == wanted


def test_the_default_model_is_used_without_torch(serving, tracer):
    LOG[["question_id", "concept_id"]].drop_duplicates().to_csv(serving.folder / "questions.csv", index=False)
    serving.goodfast(
        "inspect log.csv",
        "predict model log.csv --out predictions.csv",
        "evaluate model log.csv",
        "recommend model log.csv --student s1",
        "mastery model log.csv --out mastery.csv",
        "questions model log.csv",
        "report model log.csv --out report.html",
        "store import students.db log.csv --model model",
        "store export students.db --out export.parquet",
        "train --questions questions.csv --out new",
        "forget model nobody",
    )
    got = pd.read_csv(serving.folder / "predictions.csv").probability
    np.testing.assert_allclose(got, tracer.predict_proba(LOG), atol=1e-5)


def test_models_of_every_release_load_without_torch(serving):
    code = """
import sys
from goodfast import KnowledgeTracer

for tracer in [KnowledgeTracer.pretrained(), *map(KnowledgeTracer.load, sys.argv[1:])]:
    student = tracer.student()
    student.observe("q1", True)
    print(student.predict("q1")[0])
"""
    folders = sorted((ROOT / "tests/saved_models").glob("*/tally"))
    result = serving.run(code, *folders)
    assert result.returncode == 0, result.stderr
    for tracer, got in zip(
        [KnowledgeTracer.pretrained(), *map(KnowledgeTracer.load, folders)],
        result.stdout.split(),
        strict=True,
    ):
        student = tracer.student()
        student.observe("q1", True)
        assert float(got) == pytest.approx(student.predict("q1")[0], abs=1e-5)


def test_the_service_runs_without_torch(serving, tracer, monkeypatch):
    monkeypatch.setattr(running.sys, "executable", serving.python)
    with running.serve(serving.folder / "model", serving.folder / "served.db", env=serving.env) as server:
        response = server.client.post("/students/new/predictions", json={"question_ids": ["q1"]})
    assert response.json()["probabilities"] == pytest.approx(tracer.student().predict("q1"), abs=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        (COMMANDS, '["train log.csv --out other"]'),
        (COMMANDS, json.dumps([f"predict {ROOT}/tests/saved_models/2/lpkt-good log.csv --out other.csv"])),
        ("import goodfast; goodfast.GOOD",),
        ("import goodfast; goodfast.compare(['tally'], 'log.csv')",),
        ("import goodfast; goodfast.KnowledgeTracer().fit('log.csv')",),
    ],
    ids=["train", "another model", "GOOD", "compare", "fit"],
)
def test_what_needs_torch_says_so(serving, arguments):
    assert "This needs PyTorch, which is not installed" in serving.run(*arguments).stderr.splitlines()[-1]


def test_training_and_prediction_need_only_the_numerical_packages(tmp_path):
    theirs = (Requirement(line) for name in FOR_TRAINING for line in requires(name) or ())
    brought = {canonicalize_name(each.name) for each in theirs if not each.marker}
    others = {canonicalize_name(Requirement(line).name) for line in DECLARED} - FOR_TRAINING - brought
    machine = Machine(tmp_path, sys.executable, without(others, tmp_path))
    assert "ModuleNotFoundError" in machine.run("import python_calamine").stderr
    small = "--d-model 8 --window 8 --sampling-steps 1"
    machine.goodfast(
        "train log.csv --out default --epochs 1",
        "predict default log.csv --out default.csv",
        f"train log.csv --backbone akt --plugin good --out good --epochs 1 {small}",
        "predict good log.csv --out good.parquet",
    )
    assert machine.run("from goodfast import KnowledgeTracer as K; K.load('good')").returncode == 0
