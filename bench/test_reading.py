"""How fast logs are read and predictions written. GOODFAST_BENCH_ROWS sets the size."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

from bench.release import baseline_folder, run_python
from goodfast.io.read import read_log
from goodfast.io.write import write_predictions, write_table

ROWS = int(os.environ.get("GOODFAST_BENCH_ROWS", 1_000_000))

# A fresh process, so that its peak memory is the reader's alone. The first reading also pays for imports.
MEASURE = """
import json, sys, time
from goodfast import read_log
seconds = []
for _ in range(3):
    began = time.process_time()
    rows = len(read_log(sys.argv[1]).answer_of_row)
    seconds.append(time.process_time() - began)
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"rows": rows, "cpu_s": min(seconds), "peak_gb": int(peak) * 1024 / 1e9}))
"""


def platform_log(rows):
    """As a platform stores it: in time order, so that students are interleaved."""
    rng = np.random.default_rng(0)
    question = rng.integers(0, 20_000, rows)
    concepts = [f"{q % 200}_{q % 7 + 200}" if q % 5 == 0 else str(q % 200) for q in range(20_000)]
    return pd.DataFrame(
        {
            "user_id": rng.integers(0, max(1, rows // 100), rows),
            "question_id": question,
            "concept_id": pd.Categorical(concepts).take(question),
            "correct": rng.integers(0, 2, rows, dtype=np.int8),
            "timestamp": 1_700_000_000_000 + rng.integers(1, 2000, rows).cumsum(),
            "elapsed_ms": rng.integers(500, 90_000, rows),
        }
    )


def with_iso_times(frame):
    return frame.assign(timestamp=pd.to_datetime(frame["timestamp"], unit="ms"))


def without_times(frame):
    return frame.drop(columns=["timestamp", "elapsed_ms"])


def with_a_row_per_concept(frame):
    """Every fifth answer is stored twice, and the rows are shuffled."""
    answers = frame.iloc[: len(frame) * 5 // 6].assign(concept_id=lambda f: f["question_id"] % 200)
    repeats = answers.iloc[: len(frame) - len(answers)].assign(concept_id=200)
    return pd.concat([answers, repeats]).sample(frac=1, random_state=0)


def save(frame, path):
    if path.suffix != ".jsonl":
        return write_table(frame, path)
    for start in range(0, len(frame), 500_000):
        frame[start : start + 500_000].to_json(path, orient="records", lines=True, mode="a")


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param("log.csv", pd.DataFrame.copy, id="csv"),
        pytest.param("log.csv", lambda frame: frame[:100], id="csv-100-rows"),
        pytest.param("log.csv", without_times, id="csv-no-times"),
        pytest.param("log.csv", with_iso_times, id="csv-iso-times"),
        pytest.param("log.csv", with_a_row_per_concept, id="csv-row-per-concept"),
        pytest.param("log.parquet", pd.DataFrame.copy, id="parquet"),
        pytest.param("log.jsonl", pd.DataFrame.copy, id="json-lines"),
    ],
)
def test_read_file(benchmark, tmp_path, request, name, change):
    frame, path = change(platform_log(ROWS)), tmp_path / name
    save(frame, path)
    results = {"today": benchmark.pedantic(run_python, (MEASURE, path), rounds=1)}
    if os.environ.get("GOODFAST_BASELINE"):
        results["baseline"] = run_python(MEASURE, path, release=baseline_folder())
    path.unlink()
    for release, result in results.items():
        assert result["rows"] == len(frame)
        print(f"\n{request.node.name}, {release}: {result['cpu_s']:.4f} CPU s, {result['peak_gb']:.2f} GB")
    benchmark.extra_info.update(results["today"])


def test_read_small_frame(benchmark):
    assert len(benchmark(read_log, platform_log(100))) == 100


def test_write_predictions(benchmark, tmp_path):
    log = read_log(platform_log(ROWS))
    probability = np.random.default_rng(0).random(len(log), np.float32)
    path = tmp_path / "predictions.csv"
    benchmark.pedantic(write_predictions, (log, probability, None, path), rounds=1)
    with path.open("rb") as file:
        assert sum(1 for _ in file) == ROWS + 1
    path.unlink()
