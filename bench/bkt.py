"""`bkt` beside pyBKT on ASSIST09: AUC on every fifth student, and the seconds that a fit takes.

    python -m bench.bkt LOG PYTHON

PYTHON is an interpreter with pyBKT. Version 1.4.3 needs scikit-learn 1.5 or older, and its wheel is pure
Python, so build its C++: `pip install --no-binary pyBKT --no-build-isolation pyBKT`.
"""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score


def split(path: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(path, dtype={"concept_id": str})
    table = table[~table.user_id.between(96210, 96299)]  # the copied students
    held = table.user_id.isin(table.user_id.unique()[::5])
    return table[~held], table[held]


def ours(train: pd.DataFrame, test: pd.DataFrame, forgetting: bool) -> tuple[float, float]:
    import goodfast

    tracer = goodfast.KnowledgeTracer("bkt", backbone_options={"forgetting": forgetting}, progress=False)
    tracer.fit(train[:2000])  # imports are not timed, on either side
    began = time.perf_counter()
    tracer.fit(train)
    return time.perf_counter() - began, roc_auc_score(test.correct, tracer.predict_proba(test))


def theirs(train: pd.DataFrame, test: pd.DataFrame, forgetting: bool) -> tuple[float, float]:
    from pyBKT.models import Model

    def by_skill(table: pd.DataFrame) -> pd.DataFrame:
        rows = table.assign(order_id=range(len(table)), skill_name=table.concept_id.str.split("_"))
        return rows.explode("skill_name", ignore_index=True)[["user_id", "order_id", "skill_name", "correct"]]

    model, rows = Model(seed=0), by_skill(train)
    began = time.perf_counter()
    model.fit(data=rows, forgets=forgetting)
    seconds = time.perf_counter() - began
    answers = (
        model.predict(data=by_skill(test)).groupby("order_id")[["correct", "correct_predictions"]].mean()
    )
    # pyBKT gives NaN for a skill on which its fit broke down. Those answers get the mean.
    return seconds, roc_auc_score(answers.correct, answers.correct_predictions.fillna(train.correct.mean()))


if __name__ == "__main__":
    name, side = ("goodfast", ours) if len(sys.argv) > 2 else ("pyBKT", theirs)
    for forgetting in (False, True):
        seconds, auc = side(*split(sys.argv[1]), forgetting)
        print(f"{name}, forgetting={forgetting}: {seconds:.2f} s, AUC {auc:.4f}", flush=True)
    if side is ours:
        subprocess.run([sys.argv[2], "-P", Path(__file__), sys.argv[1]], check=True)
