"""Runs that train side by side."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import goodfast
from goodfast.errors import LeakError, TrainingError
from goodfast.evaluation import workers

pytestmark = pytest.mark.skipif(not workers.can_fork(), reason="runs are made in turn here, by default")
LOG = goodfast.simulate(30, 12, 10, 3)
SCALE = 1.0


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)


class Scaled(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.question = nn.Embedding(sizes.questions, 4)

    def forward(self, batch):
        return self.question(batch.question) * SCALE


def predictions(**options):
    tracers = (
        goodfast.KnowledgeTracer(each, epochs=1, window=4, progress=False) for each in (Scaled, "tally")
    )
    return goodfast.compare(
        list(tracers), LOG, split=goodfast.splits.ByStudent(2), seeds=1, **options
    ).predictions


def test_the_results_are_those_of_one_process_with_the_settings_as_they_are_now(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", -3.0)
    state, expected = torch.get_rng_state(), predictions(jobs=1)
    with ThreadPoolExecutor(2) as pool:  # two comparisons at once
        results = [pool.submit(predictions) for _ in "ab"]
    assert all(each.result().equals(expected) for each in results) and torch.equal(
        torch.get_rng_state(), state
    )


@pytest.mark.parametrize(("jobs", "processes"), [(None, 3), (2, 2)])
def test_the_last_round_shares_the_cores_unless_jobs_is_given(jobs, processes):
    results = dict(workers.as_they_finish([os.getpid] * 5, jobs))
    assert sorted(results) == [0, 1, 2, 3, 4] and os.getpid() not in results.values()
    assert len(set(results.values())) == processes


def leak():
    raise LeakError("It leaks.")


@pytest.mark.parametrize(("task", "error"), [(leak, LeakError), (lambda: os._exit(1), TrainingError)])
def test_a_failure_reaches_the_caller_and_stops_the_other_runs(task, error):
    before = set(multiprocessing.active_children())
    with pytest.raises(error):
        list(workers.as_they_finish([lambda: time.sleep(600), task], None))
    assert set(multiprocessing.active_children()) <= before
