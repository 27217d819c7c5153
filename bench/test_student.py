"""A live student, beside recomputing their history with `predict_proba`."""

import itertools

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate

QUESTIONS = [f"q{i + 1}" for i in range(1000)]
MODELS = {"tally": {}, "akt + GOOD": {"backbone": "akt", "plugin": "good"}}


@pytest.fixture(scope="module", params=MODELS)
def named_tracer(request):
    """Briefly trained, with the sampling steps that `fit` chooses."""
    log = simulate(students=150, answers=60, questions=len(QUESTIONS), concepts=40)
    tracer = KnowledgeTracer(**MODELS[request.param], epochs=3, progress=False).fit(log)
    steps = tracer.sampling_steps_
    return request.param + (f" (sampling steps: {steps})" if steps else ""), tracer


def history_of(answers):
    return simulate(1, 2 * answers, len(QUESTIONS), concepts=40, seed=1)[:answers]


def recompute(tracer, history, questions):
    asked = pd.DataFrame({"user_id": "s1", "question_id": questions})
    return tracer.predict_proba(pd.concat([history, asked], ignore_index=True))[len(history) :]


def close_to(want):
    return lambda got: np.testing.assert_allclose(got, want, atol=1e-3)


@pytest.mark.parametrize("answers", [100, 5000])
@pytest.mark.parametrize("live", [True, False])
def test_observe_then_predict(measure, named_tracer, answers, live):
    (name, tracer), rows = named_tracer, history_of(answers + 201)
    student, coming = tracer.student(rows[:answers]), itertools.cycle(list(rows[answers:].itertuples()))
    student.predict("q1")

    def step():
        row = next(coming)
        student.observe(row.question_id, row.correct, timestamp=row.timestamp, elapsed_ms=row.elapsed_ms)
        return student.predict("q1")

    measure(
        step if live else lambda: recompute(tracer, rows[: answers + 1], ["q1"]),
        group=f"{name}: observe, then predict one question, after {answers:,} answers",
        contender="live student" if live else "predict_proba",
        answers=1,
        base=not live,
        check=close_to(recompute(tracer, rows[: answers + 1], ["q1"])),
        rounds=200 if live else 5,
    )


@pytest.mark.parametrize("live", [True, False])
def test_rank_candidates(measure, named_tracer, live):
    (name, tracer), history = named_tracer, history_of(149)  # a window at its fullest
    student = tracer.student(history)
    measure(
        lambda: student.predict(QUESTIONS) if live else recompute(tracer, history, QUESTIONS),
        group=f"{name}: rank 1,000 candidates",
        contender="live student" if live else "predict_proba",
        answers=len(QUESTIONS),
        base=not live,
        check=close_to(recompute(tracer, history, QUESTIONS)),
    )


@pytest.mark.parametrize("live", [True, False])
def test_rank_for_a_class(measure, named_tracer, device, live):
    (name, tracer), size = named_tracer, 1000 if device.type == "cuda" else 30
    log = simulate(size, 60, len(QUESTIONS), concepts=40, seed=2)
    histories = dict(list(log.groupby("user_id")))
    students = [tracer.student(history) for history in histories.values()]
    asked = pd.MultiIndex.from_product([histories, QUESTIONS], names=["user_id", "question_id"])
    table = pd.concat([log, asked.to_frame(index=False)], ignore_index=True)

    def from_the_log():
        return tracer.predict_proba(table)[len(log) :].reshape(size, -1)

    measure(
        (lambda: tracer.predict_class(students, QUESTIONS)) if live else from_the_log,
        group=f"{name}: rank 1,000 candidates for each of {size:,} students",
        contender="predict_class" if live else "predict_proba",
        answers=size * len(QUESTIONS),
        base=not live,
        check=close_to(from_the_log()),
    )
