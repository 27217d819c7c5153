"""`GOOD.sample` on each route, beside eager PyTorch and the baseline. All times include the conditioning."""

import copy

import pytest
import torch

from bench import padded
from bench.baseline import (
    BASELINE,
    BASELINE_DTYPE,
    EAGER,
    IN_BFLOAT16,
    TOLERANCE,
    checked_error,
    compiled,
    graphed,
)
from bench.hardware import ON_GPU
from bench.shapes import SHAPES, STEPS
from goodfast import GOOD
from goodfast.errors import BackendError
from goodfast.good import graph
from goodfast.good.schedule import ddim_table

SAMPLER_TOLERANCE = 2e-3 if ON_GPU else 2e-6
CHECKED_STUDENTS = 8
ROUTES = {"auto": ("goodfast: default", "auto", "auto")}
if ON_GPU:
    ROUTES |= {
        "kernel": ("goodfast: one launch", "fused", "kernel"),
        "graph": ("goodfast: graph runner", "fused", "graph"),
    }


class Problem:
    def __init__(self, shape, mask, measure):
        self.shape, self.mask, self._measure = shape, mask, measure
        self.good = GOOD(shape.width, heads=shape.heads, sampling_steps=STEPS).to(mask.device).eval()
        self.good.requires_grad_(False)
        self.state = torch.randn(*mask.shape, shape.width, device=mask.device)
        # Copies, so that the compiler meets one alignment in every step.
        self.rows = [row.clone() for row in ddim_table(STEPS, shape.width, mask.device)]

    def measure(self, run, contender, tolerance):
        some = slice(None, None, -(-self.shape.students // CHECKED_STUDENTS))
        exact = copy.deepcopy(self.good).double()
        exact.backend = "reference"
        real = self.mask[some]
        expected = exact.sample(self.state[some].double(), real)[real]
        self._measure(
            run,
            group=f"Sampling, {STEPS} steps: {self.shape}",
            contender=contender,
            answers=int(self.mask.sum()),
            base=contender == BASELINE,
            check=lambda got: checked_error([got[some][real]], [expected], tolerance),
        )


@pytest.fixture(params=SHAPES, ids=lambda shape: shape.id)
def problem(request, measure):
    return Problem(request.param, request.param.mask(), measure)


def test_eager(problem):
    arguments = problem.good.denoiser, problem.state, problem.rows
    problem.measure(lambda: padded.sample_padded(*arguments), EAGER, TOLERANCE[torch.float32])


def test_baseline(problem):
    model = copy.deepcopy(problem.good.denoiser).to(BASELINE_DTYPE)
    arguments = model, problem.state, problem.rows, *compiled(padded.condition, padded.step)
    problem.measure(graphed(lambda: padded.sample_padded(*arguments)), BASELINE, TOLERANCE[BASELINE_DTYPE])


@pytest.mark.skipif(ON_GPU or not IN_BFLOAT16, reason="the default has the baseline's precision")
def test_goodfast_in_the_baselines_precision(problem):
    @torch.autocast("cpu", torch.bfloat16)
    def run():
        return problem.good.sample(problem.state, problem.mask)

    problem.measure(run, "goodfast: under bf16 autocast", TOLERANCE[torch.bfloat16])


@pytest.mark.parametrize("route", ROUTES)
def test_goodfast(problem, route):
    good = problem.good
    contender, good.backend, good.sampler = ROUTES[route]
    graph.clear()  # so that each route's first call pays for its own graph
    try:
        problem.measure(lambda: good.sample(problem.state, problem.mask), contender, SAMPLER_TOLERANCE)
    except BackendError as declined:
        if route != "kernel" or problem.shape.width <= 128:
            raise
        pytest.skip(str(declined))
