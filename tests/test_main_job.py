"""`goodfast train --backbone akt --plugin good`, then `goodfast predict`, on the kernels."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from goodfast import simulate
from goodfast.cli.app import app

SMALL = ["--d-model", 16, "--window", 8, "--epochs", 1, "--sampling-steps", 2]
ONE_LAYER = [f"--backbone-options={option}" for option in ("blocks=1", "heads=1", "d_ff=16")]
ONE_BLOCK = [f"--plugin-options={option}" for option in ("blocks=1", "heads=1")]


def goodfast(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_main_job_agrees_with_the_reference(folder, training):
    log, model = folder / "log.csv", folder / "model"
    simulate(4, 4).to_csv(log, index=False)
    options = *SMALL, *ONE_LAYER, *ONE_BLOCK, *training
    goodfast("train", log, "--backbone", "akt", "--plugin", "good", "--out", model, *options)
    goodfast("predict", model, log, "--out", folder / "got.csv")
    goodfast("predict", model, log, "--out", folder / "want.csv", "--device", "cpu", "--backend", "reference")
    got, want = (pd.read_csv(folder / name).probability for name in ("got.csv", "want.csv"))
    np.testing.assert_allclose(got, want, atol=1e-3)
    assert want.std() > 1e-3


@pytest.fixture
def kernels_used(monkeypatch):
    """Takes the place of the first-use checks, which have tests of their own and are slow to interpret."""
    used = set()
    monkeypatch.setattr("goodfast.ops.selfcheck.fault", lambda wanted: used.add(wanted.name) or "")
    return used


@pytest.mark.filterwarnings("error:Taking a slower path")
def test_by_default_a_gpu_runs_it_on_the_kernels(tmp_path, any_cuda, kernels_used, monkeypatch):
    monkeypatch.setattr("goodfast.training.graphed.CAPACITY_MULTIPLE", 8)
    any_cuda.run_kernels = True
    assert_main_job_agrees_with_the_reference(tmp_path, ["--batch-size", 1])
    assert [graph.replays > 0 for graph in any_cuda.graphs] == [True]
    assert kernels_used >= {"adaln", "attention", "temporal_conv", "sampler"}
