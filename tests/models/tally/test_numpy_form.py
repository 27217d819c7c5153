"""The NumPy form gives what the torch form gives window by window."""

import numpy as np
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.inference.bulk.predict import predict
from goodfast.models.tally import bulk, numpy_form

LOG = simulate(30, 24, questions=12, concepts=3)
LOG["credit"] = np.where(LOG.correct, 1, np.random.default_rng(0).random(len(LOG)) * 0.9)


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer(epochs=1, window=8, members=2, device="cpu", progress=False).fit(LOG)


@pytest.mark.parametrize("piece", [1, 10_000])
@pytest.mark.parametrize(("answered", "wanted"), [(1, 1), (0.8, 1), (0.8, 0.1), (0, 1)])
def test_it_equals_the_torch_form(tracer, monkeypatch, piece, answered, wanted):
    monkeypatch.setattr(bulk, "PIECE_ROWS", piece)
    monkeypatch.setattr(numpy_form, "ROWS_AT_ONCE", 37)
    rng, rows, fitted = np.random.default_rng(0), LOG[:300], tracer.fitted
    third, given = rows.index.to_series() // 3, rng.random(len(rows)) < answered
    rows = rows.assign(
        correct=rows.correct.where(given),
        credit=rows.credit.where(given),
        bundle_id=third.where(third % 3 == 0),
    )
    answers = fitted.encode(tracer.read(rows))
    asked = rng.random(len(answers)) < wanted
    got = bulk.predict_students(fitted.numpy_networks, 8, answers, fitted.features, asked)
    want = predict(fitted.module.probability, fitted.module.dataset(answers, asked)).numpy()[asked]
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_live_student_with_credit_is_predicted_as_in_bulk(tracer):
    rows, student, live = LOG[LOG.user_id == "s1"], tracer.student(), []
    for row in rows.itertuples():
        live += [*student.predict(row.question_id, timestamp=row.timestamp - row.elapsed_ms)]
        student.observe(
            row.question_id,
            row.correct,
            timestamp=row.timestamp,
            elapsed_ms=row.elapsed_ms,
            credit=row.credit,
        )
    np.testing.assert_allclose(live, tracer.predict_proba(rows), atol=1e-4)
