"""The fixtures that every benchmark shares."""

import os
import time
from pathlib import Path

import pytest
import torch

from bench import hardware


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info["goodfast"] = hardware.describe()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def device():
    return hardware.DEVICE


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, with logs/ and raw/ inside."""
    folder = os.environ.get("GOODFAST_DATA")
    if not folder:
        pytest.skip("GOODFAST_DATA is not set")
    return Path(folder)


@pytest.fixture
def measure(benchmark):
    """Time `run()`, and record what `bench.table` prints. Returns the first call's result.

    Args:
        group: the table's title. Its rows must do the same work.
        contender: the row's name.
        answers: how many real answers one call handles.
        base: whether the group's ratios are to this row.
        check: given the first result before anything is timed. It raises if that is wrong, and may
            return the relative error.
        rounds: timed calls; by default as many as fill about a second, from 3 to 200.
        once: time the first call and make no other, for work too long to need a warm-up.
    """

    def measure(run, *, group, contender, answers, base=False, check=None, rounds=None, once=False):
        def finished():
            result = run()
            hardware.synchronize()
            return result

        def timed():
            hardware.synchronize()
            start = time.perf_counter()
            return finished(), time.perf_counter() - start

        benchmark.group = group
        with hardware.PeakMemory() as memory:
            result, first_call = (benchmark.pedantic(finished), None) if once else timed()
        error = check(result) if check else None
        if benchmark.disabled:  # the one call has filled the compilers' caches
            return result
        if rounds is None and not once:
            rounds = min(max(round(1 / timed()[1]), 3), 200)
        benchmark.extra_info.update(
            contender=contender,
            answers=answers,
            base=base,
            first_call_s=first_call,
            peak_bytes=memory.bytes,
            error=error,
        )
        if not once:
            benchmark.pedantic(finished, rounds=rounds)
        return result

    return measure
