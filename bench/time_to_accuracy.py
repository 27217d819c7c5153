"""`python -m bench.time_to_accuracy ASSIST09`: how long pyKT's AKT and the default model take to one AUC.

Both train on the same students, with no copied ones, on one thread. AKT keeps the epoch that is best on its
validation students, and is charged only for its training steps up to that epoch. goodfast is charged for a
whole `fit`, with the fewest epochs at which it scores as well on those validation students. Both are then
scored on test students.
"""

import argparse
import time
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import goodfast
from bench import pykt_peer
from bench.default_model import read_without_copies
from goodfast.training.fit import prepare

WINDOW, BATCH, PATIENCE = 100, 64, 2


def predicted_by_pykt(log: pd.DataFrame) -> np.ndarray:
    """pyKT cuts a history into chunks, drops those of under 3 answers, and skips the first answer of each."""
    position = log.groupby("user_id").cumcount()
    chunk_length = log.groupby(["user_id", position // WINDOW]).correct.transform("size")
    return ((position % WINDOW > 0) & (chunk_length >= 3)).to_numpy()


def train_akt(train: pd.DataFrame, validation: pd.DataFrame, test: pd.DataFrame) -> tuple[float, ...]:
    """The best validation AUC, the seconds until then, and the test AUC at that epoch."""
    logs = [goodfast.read_log(part) for part in (train, validation, test)]
    fitted = prepare(logs[0], goodfast.KnowledgeTracer("akt", window=WINDOW).settings, logs[1])[0]
    epoch, *scored = (pykt_peer.Epoch(fitted.model, fitted.encode(log), BATCH, "auto") for log in logs)

    @torch.no_grad()
    def auc(data: pykt_peer.Epoch) -> float:
        chances, marks = [], []
        for rows in np.array_split(np.argsort(data.lengths), -(-len(data.lengths) // BATCH)):
            q, c, r, real = data.block[:, rows, : data.lengths[rows].max()].contiguous()
            chances.append(epoch.forward(q, c, r)[0][real[:, 1:] > 0])
            marks.append(r[:, 1:][real[:, 1:] > 0])
        return roc_auc_score(torch.cat(marks), torch.cat(chances))

    best, best_epoch, seconds = (0.0, 0.0, 0.0), 0, 0.0
    for number in count(1):
        began = time.process_time()
        epoch.model.train()
        epoch()
        seconds += time.process_time() - began
        epoch.model.eval()
        if (score := auc(scored[0])) > best[0]:
            best, best_epoch = (score, seconds, auc(scored[1])), number
        print(f"pyKT's AKT, epoch {number}: validation AUC {score:.4f} after {seconds:.0f} s", flush=True)
        if number - best_epoch == PATIENCE:
            break
    return best


def train_default(target: float, train: pd.DataFrame, *others: pd.DataFrame) -> tuple[float, ...]:
    """As `train_akt`, for the shortest fit that reaches the target, or else for the longest."""
    goodfast.KnowledgeTracer(progress=False).fit(train[:500])  # takes the cost of imports off the timed fits
    for epochs in range(1, 6):
        began = time.process_time()
        tracer = goodfast.KnowledgeTracer(epochs=epochs, progress=False).fit(train)
        seconds = time.process_time() - began
        validation, test = (
            roc_auc_score(log.correct[rows], tracer.predict_proba(log)[rows])
            for log, rows in zip(others, map(predicted_by_pykt, others), strict=True)
        )
        if validation >= target:
            break
    return validation, seconds, test


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.time_to_accuracy", description=__doc__)
    parser.add_argument("log", type=Path)
    log = read_without_copies(parser.parse_args().log)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    students = np.random.default_rng(0).permutation(log.user_id.nunique())
    tenth = students[pd.factorize(log.user_id)[0]] % 10
    parts = log[tenth > 2], log[tenth == 2], log[tenth < 2]
    theirs = train_akt(*parts)
    ours = train_default(theirs[0], *parts)
    for name, (validation, seconds, test) in {"pyKT's AKT": theirs, "goodfast": ours}.items():
        print(f"{name}: validation AUC {validation:.4f} and test AUC {test:.4f}, after {seconds:.2f} s")
    print(f"goodfast is {theirs[1] / ours[1]:.0f} times as fast.")


if __name__ == "__main__":
    main()
