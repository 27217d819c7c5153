"""The CPU's shorter way through a log gives what the model gives window by window."""

import numpy as np
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.inference.bulk import shared_rows
from goodfast.inference.bulk.predict import predict

LOG = simulate(30, 24, questions=12, concepts=3)


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer(epochs=1, window=8, members=2, device="cpu", progress=False).fit(LOG)


@pytest.mark.parametrize("tokens", [1, 50, 10_000])
@pytest.mark.parametrize(("answered", "wanted"), [(1, 1), (0.8, 1), (0.8, 0.1), (0, 1)])
def test_shared_rows_equal_separate_windows(tracer, monkeypatch, tokens, answered, wanted):
    monkeypatch.setattr(shared_rows, "TOKENS_IN_A_PIECE", tokens)
    monkeypatch.setattr(shared_rows, "ROWS_AT_ONCE", 37)
    rng, rows = np.random.default_rng(0), LOG[:300]
    third = rows.index.to_series() // 3
    rows = rows.assign(
        correct=rows.correct.where(rng.random(len(rows)) < answered), bundle_id=third.where(third % 3 == 0)
    )
    model, answers = tracer.fitted.model, tracer.fitted.encode(tracer.read(rows))
    data = model.dataset(answers, asked := rng.random(len(answers)) < wanted)
    got = shared_rows.predict_with_shared_rows(model, answers, data).numpy()
    np.testing.assert_array_equal(np.isnan(got), ~asked)
    np.testing.assert_allclose(got, predict(model.probability, data).numpy(), atol=1e-6)


def test_a_student_is_predicted_alone_as_in_a_large_log(tracer):
    first = (LOG.user_id == "s1").to_numpy()
    model, answers = tracer.fitted.model, tracer.fitted.encode(tracer.read(LOG))
    assert shared_rows.suits(model, model.dataset(answers, np.ones(len(answers), bool)))
    np.testing.assert_allclose(tracer.predict_proba(LOG)[first], tracer.predict_proba(LOG[first]), atol=1e-5)
