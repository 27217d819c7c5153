"""`python -m bench.published_splits FOLDER`: the default model on the splits that papers report.

The folder holds each split as a log with a column `part`, which is "train", "valid" or "test". As in those
papers, every test answer is scored, repeats included, and copied students stay where the split puts them.
"""

import argparse
from pathlib import Path

import pandas as pd

import goodfast

# The best AUC that we trust on each. They are means of five folds, where each file here is one fold.
PUBLISHED = {
    "pykt_assist09": ("QIKT", 0.7878),
    "pykt_assist15": ("AKT", 0.7281),
    "akt_assist17": ("AKT", 0.7702),
}


def score(file: Path) -> dict:
    """Train on the split's training students, stop on its validation students, and score the others."""
    table = pd.read_csv(file, dtype={"user_id": str, "question_id": str, "concept_id": str})
    parts = {name: rows.drop(columns="part") for name, rows in table.groupby("part")}
    tracer = goodfast.KnowledgeTracer(progress=False)
    tracer.fit(parts["train"], validation=parts["valid"], repeats="answers")
    figures = tracer.evaluate(parts["test"], all=True, repeats="answers")
    assert figures["answers"] == len(parts["test"]), "some test answers were not scored"
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.published_splits", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Split | Test answers | `tally` | Best published |\n|---|---:|---:|---:|")
    for name, (model, auc) in PUBLISHED.items():
        ours = score(folder / f"{name}.csv.gz")
        print(f"| {name} | {ours['answers']:,} | {ours['auc']:.4f} | {auc:.4f} ({model}) |", flush=True)


if __name__ == "__main__":
    main()
