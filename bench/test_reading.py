"""How fast logs are read and predictions written. GOODFAST_BENCH_ROWS sets the size."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from goodfast.io.read import read_log
from goodfast.io.write import prediction_table, write_table

ROWS = int(os.environ.get("GOODFAST_BENCH_ROWS", 1_000_000))

# A fresh process, so that its peak memory is the reader's alone.
MEASURE = """
import sys, time
from goodfast.io.read import read_log
log = read_log(sys.argv[1])
for backbone in sys.argv[2:]:  # and all else that comes before the first training step
    from goodfast import KnowledgeTracer
    from goodfast.training.fit import prepare
    prepare(log, KnowledgeTracer(backbone, device="cpu"))
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(len(log.answer_of_row), time.process_time(), int(peak) / 1e6)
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
        pytest.param("log.csv", with_iso_times, id="csv-iso-times"),
        pytest.param("log.csv", with_a_row_per_concept, id="csv-row-per-concept"),
        pytest.param("log.parquet", pd.DataFrame.copy, id="parquet"),
        pytest.param("log.jsonl", pd.DataFrame.copy, id="json-lines"),
    ],
)
def test_read_file(benchmark, tmp_path, name, change):
    in_a_fresh_process(benchmark, tmp_path, name, change)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("backbone", ["akt", "tally"])
def test_read_and_batch(benchmark, tmp_path, backbone):
    in_a_fresh_process(benchmark, tmp_path, "log.csv", pd.DataFrame.copy, backbone)


def in_a_fresh_process(benchmark, tmp_path, name, change, *backbone):
    save(change(platform_log(ROWS)), tmp_path / name)
    command = [sys.executable, "-c", MEASURE, tmp_path / name, *backbone]
    rows, cpu_s, peak_gb = benchmark.pedantic(subprocess.check_output, (command,), rounds=1).split()
    (tmp_path / name).unlink()
    benchmark.extra_info.update(cpu_s=float(cpu_s), peak_gb=float(peak_gb))
    print(f"\n{int(rows):,} rows: {float(cpu_s):.1f} CPU s, {float(peak_gb):.2f} GB at peak")
    assert int(rows) == ROWS


def test_read_small_frame(benchmark):
    assert len(benchmark(read_log, platform_log(100))) == 100


def test_write_predictions(benchmark, tmp_path):
    log = read_log(platform_log(ROWS))
    probability = np.random.default_rng(0).random(len(log), np.float32)
    path = tmp_path / "predictions.csv"
    benchmark.pedantic(lambda: write_table(prediction_table(log, probability), path), rounds=1)
    with path.open("rb") as file:
        assert sum(1 for _ in file) == ROWS + 1
    path.unlink()
