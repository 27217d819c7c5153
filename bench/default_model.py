"""`python -m bench.default_model LOG...`: the default model beside an earlier release, on the same splits.

For each log it gives the test AUC and the CPU seconds of a whole `fit` on one thread, and the mean AUC after
training on ten students. Copied students are dropped, and a column `score` is read as credit. Both releases
are scored on every test answer. GOODFAST_BASELINE names the earlier one, as `bench/release.py` explains.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench.release import baseline_folder, run_python
from goodfast import read_log
from goodfast.data.copied_students import without_copies

FOLDS, DRAWS = 5, 3

PROGRAM = """
import json, logging, sys, time
import pandas as pd
from sklearn.metrics import roc_auc_score
import goodfast

logging.disable(logging.WARNING)
folder, results = sys.argv[1], {}
test = pd.read_parquet(f"{folder}/test.parquet")
for name in sys.argv[2:]:  # the first fit is small, and takes the cost of imports off the last
    train = pd.read_parquet(f"{folder}/{name}.parquet")
    began = time.process_time()
    tracer = goodfast.KnowledgeTracer(progress=False, device="cpu").fit(train)
    seconds = time.process_time() - began
    results[name] = roc_auc_score(test.correct, tracer.predict_proba(test)), seconds
print(json.dumps(results))
"""


def read_without_copies(path: Path) -> pd.DataFrame:
    log = pd.read_csv(path, dtype={"user_id": str, "question_id": str, "concept_id": str})
    if "score" in log:
        log["credit"] = log.pop("score").clip(0, 1)
    kept = without_copies(read_log(log))
    return log[log.user_id.isin(kept.students[np.unique(kept.student)])]


def write_splits(log: pd.DataFrame, folder: Path, tested: int, validation: bool) -> None:
    """One fold of the students is tested. With `validation`, the next is, and this one is not used at all."""
    rng = np.random.default_rng(0)
    students = rng.permutation(np.sort(log.user_id.unique()))
    fold = (np.arange(len(students)) - tested) % FOLDS
    parts = {"test": students[fold == validation], "all": students[fold > validation]}
    parts |= {f"ten {draw}": rng.choice(parts["all"], 10, replace=False) for draw in range(DRAWS)}
    for name, chosen in parts.items():
        log[log.user_id.isin(chosen)].to_parquet(folder / f"{name}.parquet")


def measure(folder: Path, release: Path | None) -> dict[str, float]:
    tens = [f"ten {draw}" for draw in range(DRAWS)]
    results = run_python(PROGRAM, folder, *tens, "all", release=release)
    auc, seconds = results["all"]
    return {"auc": auc, "seconds": seconds, "ten": float(np.mean([results[name][0] for name in tens]))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.default_model", description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--validation", action="store_true", help="leave the test students out, for tuning")
    parser.add_argument("--folds", type=int, default=1, help="how many of the five folds to average over")
    given, rows = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Log | Answers | AUC | Earlier | Seconds | Earlier | Speed-up | Ten students | Earlier |")
    print("|---|" + "---:|" * 8)
    for path in given.logs:
        log, results = read_without_copies(path), []
        for fold in range(given.folds):
            with tempfile.TemporaryDirectory() as folder:
                write_splits(log, Path(folder), fold, given.validation)
                results.append([measure(Path(folder), release) for release in (None, baseline_folder())])
        new, old = (pd.DataFrame(side).mean() for side in zip(*results, strict=True))
        rows.append([new["auc"] - old["auc"], new["ten"] - old["ten"]])
        print(
            f"| {path.name.split('.')[0]} | {len(log):,} | {new['auc']:.4f} | {old['auc']:.4f} | "
            f"{new['seconds']:.2f} | {old['seconds']:.2f} | {old['seconds'] / new['seconds']:.2f}× | "
            f"{new['ten']:.4f} | {old['ten']:.4f} |",
            flush=True,
        )
    print("\nMean gain in AUC: {:+.4f}, and {:+.4f} with ten students.".format(*np.mean(rows, 0)))


if __name__ == "__main__":
    main()
