"""`goodfast train --backbone akt --plugin good`, then `goodfast predict`, and the default model."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import goodfast
from bench import main_log
from bench.hardware import ON_GPU

STUDENTS, LIMITS = (None, []) if ON_GPU else (40, ["--epochs", 2])  # a CPU only rehearses the job
CHECKED_STUDENTS = 20


def command(*arguments):
    words = [sys.executable, "-m", "goodfast", *map(str, arguments)]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("side", ["tuned", "reference"])
def test_main_job(measure, benchmark, tmp_path, side):
    frame = main_log.main_log(STUDENTS)
    log, model, out = tmp_path / "log.csv", tmp_path / "model", tmp_path / "predictions.csv"
    frame.to_csv(log, index=False)
    # On a GPU, "fused" stops with an error where "auto" would take a slower path.
    backend = side if side == "reference" else "fused" if ON_GPU else "auto"

    def run():
        options = "--backbone", "akt", "--plugin", "good", "--backend", backend, "--json", *LIMITS
        training = json.loads(command("train", log, "--out", model, *options))
        command("predict", model, log, "--out", out, "--backend", backend)
        return training

    def check(training):
        benchmark.extra_info["training"] = training
        if ON_GPU and main_log.IS_REAL:
            assert 0.75 < training["validation_auc"] < 0.82  # any higher would be a leak
        some = frame.user_id.isin(frame.user_id.unique()[:CHECKED_STUDENTS]).to_numpy()
        want = goodfast.KnowledgeTracer.load(model, device="cpu", backend="reference").predict_proba(
            frame[some]
        )
        error = float(abs(pd.read_csv(out).probability[some].to_numpy() - want).max())
        assert error < 1e-3
        return error

    measure(
        run,
        group=f"The main job, `akt` + GOOD, trained and then predicted: {frame.user_id.nunique():,} "
        f"{main_log.NAME} students",
        contender=f"`--backend {backend}`",
        answers=None,
        base=side == "reference",
        check=check,
        once=True,
    )
    benchmark.extra_info["peak_bytes"] = None  # the work is done in other processes


@pytest.mark.parametrize("where", ["cpu", "cuda"] if ON_GPU else ["cpu"])
def test_default_model(measure, where):
    frame = main_log.main_log(STUDENTS)
    log = goodfast.read_log(frame)
    goodfast.KnowledgeTracer(device=where, progress=False).fit(frame[:2000])  # loads the libraries

    def run():
        return goodfast.KnowledgeTracer(device=where, progress=False).fit(log).predict_proba(log)

    def check(chances):
        assert roc_auc_score(frame.correct, chances) > 0.65

    measure(
        run,
        group=f"The default model, fitted and then predicting: {frame.user_id.nunique():,} "
        f"{main_log.NAME} students",
        contender=f'`device="{where}"`',
        answers=len(frame),
        base=where == "cpu",
        check=check,
        once=True,
    )
