"""Trains on a large simulated Parquet log and predicts it, and reports each command's time and peak memory.

    python -m bench.scale --rows 100000000

The log is shaped like EdNet: about 125 answers to a student, 13,000 questions, times and durations.
With --bundles, two answers in five are also given together with the one before.
It is stored in order of time, so that students are interleaved. Simulating every student would take longer
than training, so one school's students are repeated under new ids. The AUC is therefore no result.
"""

import argparse
import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import goodfast

SCHOOL_ROWS = ROW_GROUP = 1_000_000
BAR_TITLE = re.compile(r"\x1b\[2K([A-Za-z][\w +-]*?) \x1b")


def write_log(path: Path, rows: int, bundles: bool = False) -> None:
    """Write about `rows` answers. Each answer of the school is followed at once by its repetitions."""
    school_rows = min(rows, SCHOOL_ROWS)
    copies = rows // school_rows
    school = goodfast.simulate(school_rows // 120, answers=125, questions=13_000, concepts=190)[:school_rows]
    school["user_id"], students = pd.factorize(school["user_id"])
    if bundles:
        school["bundle_id"] = (np.random.default_rng(0).random(len(school)) > 0.4).cumsum()
    school = school.astype({"question_id": "category", "concept_id": "category"})
    table = pa.Table.from_pandas(school.sort_values("timestamp", kind="stable"), preserve_index=False)
    with pq.ParquetWriter(path, table.schema, store_schema=False) as file:
        for batch in table.to_batches(ROW_GROUP // copies):
            group = batch.take(np.arange(len(batch)).repeat(copies))
            user = group["user_id"].to_numpy() + np.tile(np.arange(copies) * len(students), len(batch))
            file.write_batch(group.set_column(0, "user_id", pa.array(user)))


def run(*arguments: object) -> None:
    """Run a goodfast command on a terminal, and print what it took and which progress bars it showed."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "goodfast", *map(str, arguments)]
    began = last_output = time.monotonic()
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown, longest_silence = [], 0.0
    with suppress(OSError):  # reading a terminal fails once the command has closed it
        while output := os.read(ours, 1 << 16):
            longest_silence = max(longest_silence, time.monotonic() - last_output)
            last_output = time.monotonic()
            shown.append(output.decode(errors="replace"))
    os.close(ours)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("".join(shown)[-2000:])
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{arguments[0]}: {peak_bytes / 1e9:.2f} GB at peak, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
        f"{time.monotonic() - began:.0f} s in all, at most {longest_silence:.0f} s with no bar\n"
        f"  bars: {', '.join(dict.fromkeys(BAR_TITLE.findall(''.join(shown))))}",
        flush=True,
    )


def check(predictions: Path, log: Path) -> None:
    """Every row has a probability, an answer's repetitions agree, and right answers get the higher ones."""
    file, rows = pq.ParquetFile(predictions), pq.read_metadata(log).num_rows
    assert file.metadata.num_rows == rows
    copies = max(rows // SCHOOL_ROWS, 1)
    for batch in file.iter_batches(ROW_GROUP // copies * copies, columns=["correct", "probability"]):
        correct, probability = (column.to_numpy() for column in batch.columns)
        assert np.ptp(probability.reshape(-1, copies), axis=1).max() < 1e-4
        assert probability[correct == 1].mean() > probability[correct == 0].mean()
    print(f"Checked {rows:,} predictions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000, help="a whole number of millions, or less")
    parser.add_argument("--bundles", action="store_true", help="add a bundle_id column")
    options, for_training = parser.parse_known_args()  # any other option goes to `goodfast train`
    with tempfile.TemporaryDirectory() as folder:
        log, model, out = (Path(folder, name) for name in ("log.parquet", "model", "predictions.parquet"))
        # A child's peak memory starts from its parent's, so this process has to stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_log, log, options.rows, options.bundles).result()
        print(f"{pq.read_metadata(log).num_rows:,} answers in {log.stat().st_size / 1e9:.2f} GB", flush=True)
        run("train", log, "--out", model, *for_training)
        run("predict", model, log, "--out", out)
        check(out, log)


if __name__ == "__main__":
    main()
