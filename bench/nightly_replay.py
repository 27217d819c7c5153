"""Replays a real log day by day, with `goodfast retrain` each night, against a fresh fit each night.

    python -m bench.nightly_replay LOG FIRST LAST

LOG's times are in milliseconds. FIRST and LAST count the days on which it has answers, from 1.
Both start from a catalogue and no answers. Each day is predicted by the models of the night before.
"""

import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from goodfast import KnowledgeTracer, read_log
from goodfast.inference.metrics import auc
from goodfast.serve.retraining.retrain import retrain
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import import_log


def replay(path: str, first_day: int, last_day: int, folder: Path) -> None:
    """Print the AUC of the first model, of the served ones and of the fresh fits, over these days."""
    log = pd.read_csv(path, dtype={"concept_id": str}).reset_index(names="record_id")
    day = (log.timestamp // 86_400_000).rank(method="dense")
    log = log[day.between(first_day, last_day)].assign(timestamp=pd.to_datetime(log.timestamp, unit="ms"))
    day = day[log.index]
    catalogue = log[["question_id", "concept_id"]].drop_duplicates("question_id")
    first = fresh = KnowledgeTracer.pretrained(questions=catalogue, progress=False)
    first.save(model := folder / "model")
    predicted, outcomes = [], Counter[str]()
    with closing(Store(str(folder / "students.db"))) as store:
        for today in day.sort_values().unique():
            so_far = log[day <= today]
            read = read_log(so_far)
            scored = (day[so_far.index] == today) & read.scored[read.answer_of_row]
            tracers = {"never retrained": first, "served": KnowledgeTracer.load(model), "fresh fit": fresh}
            chances = {name: tracer.predict_proba(read) for name, tracer in tracers.items()}
            predicted.append(so_far[["correct"]].assign(**chances)[scored])

            # As a platform would post them, with no concepts.
            import_log(store, read_log(log[day == today].drop(columns="concept_id"), keep_ids=True))
            outcomes[retrain(model, store, keep=1).outcome] += 1
            if so_far.correct.nunique() > 1:
                fresh = KnowledgeTracer(questions=catalogue, progress=False).fit(read)
    table = pd.concat(predicted)
    print(f"{len(table):,} answers on {len(predicted)} days. Nights: {dict(outcomes)}.")
    for name in table.columns[1:]:
        print(f"{name}: AUC {auc(table[name].to_numpy(), table.correct.to_numpy(np.int8)):.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        replay(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(temporary))
