"""The simulated school that the service's tests share, and what the batch path predicts for it."""

import numpy as np
import pandas as pd

import goodfast

QUESTIONS = ["q1", "q2", "q3", "never seen"]


def school(students=40, seed=0):
    return goodfast.simulate(students=students, answers=30, questions=20, concepts=4, seed=seed)


def bodies(rows):
    """A log's rows as the bodies of requests, each with a record id."""
    return [
        {
            "question_id": row.question_id,
            "correct": int(row.correct),
            "concepts": row.concept_id,
            "timestamp": int(row.timestamp),
            "elapsed_ms": float(row.elapsed_ms),
            "record_id": f"r{row.Index}",
        }
        for row in rows.itertuples()
    ]


def batch_prediction(tracer, rows, questions=QUESTIONS, timestamp=None):
    """What `predict_proba` gives for each question, as an unanswered row after one student's rows."""
    asked = pd.DataFrame({"question_id": questions, "timestamp": np.nan if timestamp is None else timestamp})
    log = pd.concat([rows.sort_values("timestamp", kind="stable"), asked]).assign(user_id="the student")
    return tracer.predict_proba(log)[len(rows) :]
