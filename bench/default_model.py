"""`python -m bench.default_model LOG...`: the default model beside an earlier release, on one split.

For each log it gives the test AUC and the CPU seconds of a whole `fit` on one thread, and the mean AUC after
training on ten students. GOODFAST_BASELINE names the earlier release, as `bench/release.py` explains.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench.release import baseline_folder, run_python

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


def write_splits(path: Path, folder: Path, validation: bool) -> int:
    """Fold 0 of the students is tested. With `validation`, fold 1 is, and fold 0 is not used at all."""
    log = pd.read_csv(path, dtype={"user_id": str, "question_id": str, "concept_id": str})
    rng = np.random.default_rng(0)
    students = rng.permutation(np.sort(log.user_id.unique()))
    fold = np.arange(len(students)) % FOLDS
    tested = 1 if validation else 0
    parts = {"test": students[fold == tested], "all": students[fold > tested]}
    parts |= {f"ten {draw}": rng.choice(parts["all"], 10, replace=False) for draw in range(DRAWS)}
    for name, chosen in parts.items():
        log[log.user_id.isin(chosen)].to_parquet(folder / f"{name}.parquet")
    return len(log)


def measure(folder: Path, release: Path | None) -> dict[str, float]:
    tens = [f"ten {draw}" for draw in range(DRAWS)]
    results = run_python(PROGRAM, folder, *tens, "all", release=release)
    auc, seconds = results["all"]
    return {"auc": auc, "seconds": seconds, "ten": float(np.mean([results[name][0] for name in tens]))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.default_model", description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--validation", action="store_true", help="leave the test students out, for tuning")
    given, rows = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Log | Answers | AUC | Earlier | Seconds | Earlier | Speed-up | Ten students | Earlier |")
    print("|---|" + "---:|" * 8)
    for path in given.logs:
        with tempfile.TemporaryDirectory() as folder:
            answers = write_splits(path, Path(folder), given.validation)
            new, old = (measure(Path(folder), release) for release in (None, baseline_folder()))
        rows.append([new["auc"] - old["auc"], new["ten"] - old["ten"]])
        print(
            f"| {path.name.split('.')[0]} | {answers:,} | {new['auc']:.4f} | {old['auc']:.4f} | "
            f"{new['seconds']:.2f} | {old['seconds']:.1f} | {old['seconds'] / new['seconds']:.1f}× | "
            f"{new['ten']:.3f} | {old['ten']:.3f} |",
            flush=True,
        )
    print("\nMean gain in AUC: {:+.4f}, and {:+.4f} with ten students.".format(*np.mean(rows, 0)))


if __name__ == "__main__":
    main()
