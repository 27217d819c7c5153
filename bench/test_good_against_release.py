"""GOOD on a CPU, beside an earlier release: sampling, and an epoch of `qdkt` with the plug-in."""

import math
import subprocess
import sys
from contextlib import contextmanager

import pytest

from bench.release import baseline_folder

# Each program defines `work`, which returns a number that shows whether it was done right.
SAMPLE = """
import sys, torch, goodfast
torch.manual_seed(0)
good, state = goodfast.GOOD(64, sampling_steps=10).eval(), torch.randn(int(sys.argv[1]), 100, 64)
exact = goodfast.GOOD(64, sampling_steps=10, backend="reference").double()
exact.load_state_dict(good.state_dict())
want = exact.sample(state[:1].double())
work = lambda: float((good.sample(state)[:1] - want).norm() / want.norm())
"""
EPOCH = """
import inspect, itertools, sys, pandas, goodfast
from goodfast.training.fit import make_loop, prepare
frame = pandas.read_csv(sys.argv[1], dtype={"concept_id": str})
frame = frame[frame.user_id.isin(frame.user_id.drop_duplicates().sample(400, random_state=0))]
tracer, epochs = goodfast.KnowledgeTracer("qdkt", "good", batch_size=256, device="cpu"), itertools.count(1)
reading = [{}] if "reading" in inspect.signature(prepare).parameters else []
fitted, data, _ = prepare(goodfast.read_log(frame), tracer, *reading)
loop = make_loop(fitted.model, data, None, tracer, 1)
work = lambda: loop.train_epoch(next(epochs), 10**4)
"""
ON_REQUEST = """
print("ready", flush=True)
for request in sys.stdin:
    print(work(), flush=True)
"""
RELEASES = ["earlier release", "goodfast"]


@contextmanager
def worker(program, argument, release):
    """A function that has a warm process call its `work` once, so that imports are not timed."""
    folder = baseline_folder() if release == RELEASES[0] else None
    command = [sys.executable, "-c", program + ON_REQUEST, str(argument)]
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def work():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        assert process.stdout.readline() == "ready\n"
        yield work


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("students", [16, 1])
def test_sampling(measure, students, release):
    def check(error):
        assert error < 2e-6
        return error

    with worker(SAMPLE, students, release) as work:
        group = f"Sampling on a CPU, 10 steps: {students} × 100, d = 64"
        measure(
            work,
            group=group,
            contender=release,
            answers=100 * students,
            base=release == RELEASES[0],
            check=check,
        )


@pytest.mark.parametrize("release", RELEASES)
def test_epoch(measure, real_data, release):
    def check(loss):
        assert math.isfinite(loss) and loss > 0

    with worker(EPOCH, (real_data / "logs" / "assist2009.csv.gz").resolve(), release) as work:
        group = "A CPU epoch of `qdkt` + GOOD: 400 ASSIST09 students"
        measure(
            work,
            group=group,
            contender=release,
            answers=None,
            base=release == RELEASES[0],
            check=check,
            rounds=4,
        )
