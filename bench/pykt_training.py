"""Checks backbones against pyKT's own loader, training and evaluation, on the same students.

    python -m bench.pykt_training assist2009.csv.gz [BACKBONE ...]

Both sides get each student's first `WINDOW` answers, with one concept for each set of concepts, and both
score all but a student's first. It fails if their mean AUCs over the seeds differ by more than `TOLERANCE`.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

import goodfast
from goodfast.data.copied_students import without_copies

STUDENTS, WINDOW, BATCH_SIZE, SEEDS, TOLERANCE = 1500, 100, 64, (0, 1, 2), 0.005
FOLDS = {"train": 1, "valid": 0, "test": -1}
# For each backbone: its name and options in pyKT. They are narrow, so that a CPU will do.
MODELS = {
    "dkt": ("dkt", {"emb_size": 64, "dropout": 0.1}),  # these are the defaults of our own
    "pykt:dkt_plus": (
        "dkt+",
        {"emb_size": 64, "lambda_r": 0.01, "lambda_w1": 0.003, "lambda_w2": 3.0, "dropout": 0.2},
    ),
    "pykt:kqn": ("kqn", {"n_hidden": 64, "n_rnn_hidden": 64, "n_mlp_hidden": 64, "dropout": 0.2}),
}


def subset(path: str) -> pd.DataFrame:
    log = without_copies(goodfast.read_log(path))
    log = log.select(log.position < WINDOW)
    students = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(log.student) >= 3))[:STUDENTS]
    roles = dict(
        zip(students, np.resize(["train"] * 7 + ["valid"] + ["test"] * 2, len(students)), strict=True)
    )
    columns = {"user_id": log.student, "question_id": log.question, "concept_id": log.concept_set}
    frame = pd.DataFrame(columns | {"correct": log.correct})
    return frame.assign(fold=frame["user_id"].map(roles)).dropna()


def ours(frame: pd.DataFrame, name: str, seed: int) -> float:
    settings = {"window": WINDOW, "batch_size": BATCH_SIZE, "progress": False, "device": "cpu"}
    options = MODELS[name][1] if name.startswith("pykt:") else None
    tracer = goodfast.KnowledgeTracer(name, backbone_options=options, **settings)
    split = goodfast.splits.Given("fold")
    return goodfast.compare(tracer, frame, split=split, protocol="pykt", seeds=[seed]).table["auc"].item()


def theirs(frame: pd.DataFrame, name: str, seed: int) -> float:
    from pykt.datasets import data_loader
    from pykt.models import evaluate, init_model, train_model

    def padded(values: pd.Series) -> str:
        return ",".join(map(str, [*values, *[-1] * (WINDOW - len(values))]))

    students = frame.assign(selected=1).groupby("user_id")
    columns = {"concepts": "concept_id", "responses": "correct", "selectmasks": "selected"}
    table = pd.DataFrame({name: students[column].agg(padded) for name, column in columns.items()})
    table["fold"] = students["fold"].first().map(FOLDS)
    # pyKT's loader makes CUDA tensors even where there is no GPU.
    data_loader.LongTensor, data_loader.FloatTensor = torch.LongTensor, torch.FloatTensor
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        table.to_csv(file := Path(folder) / "sequences.csv")
        train, valid, test = (
            DataLoader(data_loader.KTDataset(str(file), ["concepts"], {fold}), BATCH_SIZE)
            for fold in FOLDS.values()
        )
        torch.manual_seed(seed)
        config = {"num_c": int(frame["concept_id"].max()) + 1, "emb_path": ""}
        model = init_model(*MODELS[name], config, "qid")
        train_model(
            model, train, valid, 200, torch.optim.Adam(model.parameters(), 1e-3), folder, save_model=True
        )
        model.load_state_dict(torch.load(Path(folder) / "qid_model.ckpt"))
        return evaluate(model, test, model.model_name)[0]


def main(path: str, *names: str) -> None:
    frame, gaps = subset(path), []
    for name in names or MODELS:
        aucs = np.array([[side(frame, name, seed) for seed in SEEDS] for side in (ours, theirs)])
        gaps.append(aucs[0].mean() - aucs[1].mean())
        print(
            f"{name}: goodfast {aucs[0].round(4)}, pyKT {aucs[1].round(4)}, gap {gaps[-1]:+.4f}", flush=True
        )
    sys.exit(int(np.abs(gaps).max() > TOLERANCE))


if __name__ == "__main__":
    main(*sys.argv[1:])
