"""What a machine's cores are worth: each job with default settings, beside the same job on one thread.

    python -m bench.cores assist2009.csv.gz [JOB ...]

Run it on an idle machine. Each side runs in a process of its own, and is timed without its imports.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import goodfast

Job = Callable[[], np.ndarray]  # gives a result, which both sides must agree on


def tracer(*names: str) -> "goodfast.KnowledgeTracer":
    return goodfast.KnowledgeTracer(*names, epochs=1, sampling_steps=1, device="cpu", progress=False)


def predict_default(log: pd.DataFrame) -> Job:
    fitted = tracer().fit(log[:20_000])
    answers = fitted.read(pd.concat(log.assign(user_id=log.user_id * 4 + copy) for copy in range(4)))
    return lambda: fitted.predict_proba(answers)


def predict_akt_good(log: pd.DataFrame) -> Job:
    fitted = tracer("akt", "good").fit(log[:2000])
    return lambda: fitted.predict_proba(log[:60_000])


def epoch_akt_good(log: pd.DataFrame) -> Job:
    tracer("akt", "good").fit(log[:2000])
    return lambda: tracer("akt", "good").fit(log[:50_000]).history_["loss"].to_numpy()


def compare(log: pd.DataFrame) -> Job:
    tracer().fit(log[:2000])
    return lambda: goodfast.compare(["tally"], log, seeds=1).table["auc"].to_numpy()


def fit_default(log: pd.DataFrame) -> Job:
    tracer().fit(log[:2000])
    return lambda: goodfast.KnowledgeTracer(progress=False).fit(log).history_["loss"].to_numpy()


JOBS = {
    job.__name__: job for job in (predict_default, predict_akt_good, epoch_akt_good, compare, fit_default)
}


def run_side(path: str, name: str) -> None:
    job = JOBS[name](pd.read_csv(path, dtype={"concept_id": str}))
    began = time.perf_counter()
    result = job()
    print(json.dumps([time.perf_counter() - began, float(result.mean())]))


def side_by_side(path: str, name: str, processes: int = 1, **variables: str) -> list[float]:
    """The slowest process's seconds, and its result."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")} | variables
    command = [sys.executable, "-c", f"from bench.cores import run_side; run_side({path!r}, {name!r})"]
    started = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(processes)]
    return max(json.loads(process.communicate()[0]) for process in started)


def main(path: str, *names: str) -> None:
    for name in names or JOBS:
        (one, wanted), (default, got) = (
            side_by_side(path, name, OMP_NUM_THREADS="1"),
            side_by_side(path, name),
        )
        np.testing.assert_allclose(got, wanted, rtol=0.01)
        print(
            f"{name}: {one:.2f} s on one thread, {default:.2f} s by default ({one / default:.2f}×)",
            flush=True,
        )
        if name == "fit_default":
            both, _ = side_by_side(path, name, processes=2)
            print(f"two such fits at once: {both:.2f} s, {both / default:.2f} times as long as one alone")


if __name__ == "__main__":
    main(*sys.argv[1:])
