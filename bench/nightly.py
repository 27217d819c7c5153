"""Replays a log day by day, and scores nightly updates against a fresh fit every night.

    python -m bench.nightly logs/forget_se.csv.gz --days 30

Both start from the pretrained model with the log's catalogue. Each day's answers are predicted by the models
of the night before, and repeats are not scored. `--active` gives an update only the histories of the
students who answered that day, in place of the whole log.
"""

import argparse
import logging
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from goodfast import KnowledgeTracer, read_log
from goodfast.inference import metrics

# Given a tracer, the log so far and which of its rows are today's, it gives the tracer for tomorrow.
Night = Callable[[KnowledgeTracer, pd.DataFrame, pd.Series], KnowledgeTracer]


def first_days(path: Path, since: str, days: int) -> pd.DataFrame:
    log = pd.read_csv(path, dtype={"concept_id": str})
    log["timestamp"] = pd.to_datetime(log.timestamp, unit="ms")
    log["day"] = log.timestamp.dt.strftime("%F")
    return log[log.day.isin(sorted(log.day[log.day >= since].unique())[:days])].reset_index(drop=True)


def catalogue(log: pd.DataFrame) -> pd.DataFrame:
    return log[["question_id", "concept_id"]].drop_duplicates("question_id")


def of_active_students(log: pd.DataFrame, today: pd.Series) -> pd.DataFrame:
    return log[log.user_id.isin(log.user_id[today])]


def fit_afresh(tracer: KnowledgeTracer, log: pd.DataFrame, today: pd.Series) -> KnowledgeTracer:
    return tracer.fit(log) if log.correct.nunique() > 1 else tracer


def update(tracer: KnowledgeTracer, log: pd.DataFrame, today: pd.Series) -> KnowledgeTracer:
    return tracer.partial_fit(log)


def update_on_active(tracer: KnowledgeTracer, log: pd.DataFrame, today: pd.Series) -> KnowledgeTracer:
    return tracer.partial_fit(of_active_students(log, today))


def replay(log: pd.DataFrame, night: Night, seed: int = 0) -> dict[str, float]:
    """The AUC and log loss over all days, and the CPU seconds that the nights took."""
    tracer = KnowledgeTracer.pretrained(questions=catalogue(log), seed=seed, progress=False)
    probability, seconds = pd.Series(np.nan, log.index), 0.0
    for day in sorted(log.day.unique()):
        so_far = log[log.day <= day]
        today = so_far.day == day
        active = of_active_students(so_far, today)
        probability[so_far.index[today]] = tracer.predict_proba(active)[active.day == day]
        began = time.process_time()
        tracer = night(tracer, so_far, today)
        seconds += time.process_time() - began
    read = read_log(log)
    scored = read.scored[read.answer_of_row]
    answers = probability[scored].to_numpy(), log.correct[scored].to_numpy()
    return {"auc": metrics.auc(*answers), "log loss": metrics.log_loss(*answers), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.nightly", description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--days", type=int, default=30, help="how many days with answers to replay")
    parser.add_argument("--since", default="", help="the first date, as YYYY-MM-DD")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--active", action="store_true")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    log = first_days(given.log, given.since, given.days)
    nights = {"fit": fit_afresh, "update": update_on_active if given.active else update}
    print(f"{len(log):,} answers")
    print(pd.DataFrame({name: replay(log, night, given.seed) for name, night in nights.items()}).T.round(4))


if __name__ == "__main__":
    main()
