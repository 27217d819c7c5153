"""Training: an epoch of each model beside pyKT's, and on a GPU the step and the whole `cv` command."""

import json
import math
import os
import subprocess
import sys
import tempfile
from itertools import count

import numpy as np
import pytest
import torch

import goodfast
from bench import main_log, pykt_peer
from bench.baseline import BASELINE, compiled, graphed
from bench.hardware import DEVICE, ON_GPU
from bench.padded_step import PaddedStep, akt
from goodfast.batching.batch import Batch
from goodfast.data.splits import hold_out
from goodfast.hardware import uses_bfloat16
from goodfast.models import registry
from goodfast.training.fit import make_loop, prepare

SAMPLE = None if ON_GPU else 200  # students; a GPU takes the whole log
NETWORKS = [name for name in registry.backbone_names() if registry.backbone_type(name).neural]
OPTIONS = {"saint_plus": {"d_ff": 64}}  # pyKT's SAINT has feed-forward layers as wide as the model
ROUNDS = 3
STEP_STUDENTS, STEP_LENGTH = 256, 100

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


class Problem:
    """An untrained model and its data, which both sides share."""

    def __init__(self, frame, backbone, plugin=None, **settings):
        self.tracer = goodfast.KnowledgeTracer(
            backbone, plugin, backbone_options=OPTIONS.get(backbone), device=str(DEVICE), **settings
        )
        self.recipe = self.tracer.settings.recipe()
        self.tracer.batch_size = self.recipe.batch_size
        log = goodfast.read_log(frame)
        fitted, self.data, _ = prepare(log, self.tracer.settings)
        self.model = fitted.model
        self.answers = fitted.encode(
            log.select(~hold_out(log, self.tracer.validation_share, self.tracer.seed))
        )
        assert len(self.answers) == self.data[0].rows

    def goodfast(self):
        loop, epochs = make_loop(self.model, self.data, None, self.tracer.settings, further=True), count(1)
        return lambda: loop.train_epoch(next(epochs), 10**4)

    def pykt(self):
        return pykt_peer.Epoch(self.model, self.answers, self.recipe.batch_size, self.tracer.precision)

    def time(self, measure, side, group, rounds=ROUNDS, **how):
        precision = "bf16" if uses_bfloat16(DEVICE, self.tracer.precision) else "fp32"
        measure(
            getattr(self, side.lower())(),
            group=group,
            contender=f"{side}, {precision}" + (" (auto)" if self.tracer.precision == "auto" else ""),
            answers=len(self.answers),
            check=check_loss,
            rounds=rounds,
            **how,
        )


def check_loss(loss):
    assert math.isfinite(loss) and loss > 0


def epochs():
    pykt = [("pyKT", "float32"), ("pyKT", "auto")]
    for name in NETWORKS:
        ours = [("goodfast", "auto"), *[("goodfast", "float32")] * (name == "akt")]
        for side, precision in pykt * (name in pykt_peer.PEERS) + ours:
            yield name, side, precision, None if name == "akt" else SAMPLE


@pytest.mark.parametrize(("backbone", "side", "precision", "students"), list(epochs()))
def test_epoch(measure, backbone, side, precision, students):
    problem = Problem(main_log.main_log(students), backbone, precision=precision)
    data = f"{students or 'all'} {main_log.NAME} students"
    group = f"An epoch of `{backbone}`: {data}, batches of {problem.recipe.batch_size}"
    base = (side, precision) == ("pyKT", "float32")
    problem.time(measure, side, group, base=base, once=not ON_GPU and students is None)


@pytest.mark.parametrize("plugin", registry.plugin_names())
def test_epoch_with_plugin(measure, plugin):
    problem = Problem(main_log.main_log(SAMPLE), "akt", plugin)
    measure(
        problem.goodfast(),
        group="An epoch of `akt` with each plug-in",
        contender=plugin,
        answers=len(problem.answers),
        base=plugin == "none",
        check=check_loss,
        rounds=ROUNDS,
    )


def one_full_batch(plugin, **settings):
    """A problem whose epoch is one step with no padding. One more student is held out."""
    frame = goodfast.simulate(STEP_STUDENTS + 1, 2 * STEP_LENGTH, questions=17_000, concepts=150)
    frame = frame.groupby("user_id").head(STEP_LENGTH)
    problem = Problem(frame, "akt", plugin, validation_share=1 / (STEP_STUDENTS + 1), **settings)
    assert problem.data[0].windows.length.tolist() == [STEP_LENGTH] * STEP_STUDENTS
    return (
        problem,
        f"A training step of `{problem.model.plan.label}`: {STEP_STUDENTS} × {STEP_LENGTH}, d = 64",
    )


@needs_gpu
@pytest.mark.parametrize("plugin", ["none", "good"])
def test_step_baseline(measure, plugin):
    problem, group = one_full_batch(plugin)
    history, rows, _ = problem.data[0].assemble_exactly(np.arange(STEP_STUDENTS))
    steps, model = problem.data[0].columns[rows], problem.model
    codes = [column.view(STEP_STUDENTS, -1) for column in (steps.question, steps.concept, steps.correct)]
    with torch.no_grad():  # it must be the same model
        ours = model.eval().with_run(sampling_steps=1).head_input(Batch(steps, history))
        state = akt(model.members[0].backbone, *codes)[0].flatten(0, 1)
        torch.testing.assert_close(state, ours[:, : state.shape[1]], rtol=1e-2, atol=1e-2)

    step = PaddedStep(model.train(), problem.recipe, *codes)
    (loss,) = compiled(step.loss)
    run = graphed(lambda: step(loss))
    # The loss is read after each step, as goodfast's epoch reads it.
    measure(
        lambda: run().item(), group=group, contender=BASELINE, answers=len(rows), base=True, check=check_loss
    )


@needs_gpu
@pytest.mark.parametrize(
    ("side", "plugin", "precision"),
    [
        ("goodfast", "none", "auto"),
        ("goodfast", "good", "auto"),
        ("pyKT", "none", "float32"),
        ("pyKT", "none", "auto"),
    ],
)
def test_step(measure, side, plugin, precision):
    problem, group = one_full_batch(plugin, precision=precision)
    problem.time(measure, side, group, rounds=50)


@needs_gpu
@pytest.mark.parametrize("kernels", ["empty", "warm"])
def test_cv_command(measure, real_data, tmp_path, kernels):
    log = real_data / "logs" / "assist2009.csv.gz"
    command = [sys.executable, "-m", "goodfast", "cv", log, "--backbone", "akt", "--plugin", "good", "--json"]

    def run():
        folder = tempfile.mkdtemp(dir=tmp_path) if kernels == "empty" else str(tmp_path)
        done = subprocess.run(
            command, env=os.environ | {"TRITON_CACHE_DIR": folder}, capture_output=True, check=True
        )
        return json.loads(done.stdout)

    def check(result):
        assert 0.75 < result["auc"] < 0.82  # any higher would be a leak

    measure(
        run,
        group="`goodfast cv` on ASSIST09, `akt` + GOOD: the whole command",
        contender=f"{kernels} kernel cache",
        answers=len(main_log.main_log()),
        base=kernels == "empty",
        check=check,
        rounds=1,
    )
