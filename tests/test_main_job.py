"""`goodfast train --backbone akt --plugin good`, then `goodfast predict`, on the kernels."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from goodfast import simulate
from goodfast.cli.app import app

SMALL = ["--d-model", 16, "--window", 8, "--epochs", 1, "--sampling-steps", 2]
ONE_LAYER = ["--backbone-option", "layers=1", "--backbone-option", "heads=1", "--backbone-option", "d_ff=16"]
ONE_BLOCK = ["--plugin-option", "blocks=1", "--plugin-option", "heads=1"]


def goodfast(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_main_job_agrees_with_the_reference(folder, training, *where):
    log, model = folder / "log.csv", folder / "model"
    simulate(5, 5).to_csv(log, index=False)
    options = *SMALL, *ONE_LAYER, *ONE_BLOCK, *training, *where
    goodfast("train", log, "--backbone", "akt", "--plugin", "good", "--out", model, *options)
    goodfast("predict", model, log, "--out", folder / "got.csv", *where)
    goodfast("predict", model, log, "--out", folder / "want.csv", "--device", "cpu", "--backend", "reference")
    got, want = (pd.read_csv(folder / name).probability for name in ("got.csv", "want.csv"))
    np.testing.assert_allclose(got, want, atol=1e-3)
    assert want.std() > 1e-3


@pytest.mark.usefixtures("no_verdicts", "quick_interpreter")
def test_on_the_kernels(tmp_path, device, no_verdicts):
    assert_main_job_agrees_with_the_reference(tmp_path, [], "--device", device.type, "--backend", "fused")
    assert set(no_verdicts._verdicts.values()) == {""}
    assert {"attention", "sampler"} <= {configuration.name for configuration in no_verdicts._verdicts}


def test_on_a_simulated_gpu_with_the_default_device_and_backend(tmp_path, simulated_cuda, monkeypatch):
    monkeypatch.setattr("goodfast.training.graphed.CAPACITY_MULTIPLE", 8)
    monkeypatch.setattr("goodfast.ops.selfcheck.fault", lambda configuration: "")
    simulated_cuda.run_kernels = True
    assert_main_job_agrees_with_the_reference(tmp_path, ["--batch-size", 2])
    assert [graph.replays > 0 for graph in simulated_cuda.graphs] == [True]
    assert "sample_kernel" in simulated_cuda.launches
