"""Every model's GPU branches: training, bulk prediction and a live student."""

import numpy as np
import pytest

from goodfast.models import registry
from tests.models.harness import Case, school

LOG = school(students=8, answers=12)
CASES = [*(Case(name) for name in registry.backbone_names()), Case("qdkt", "good"), Case("qdkt", "hd")]


def live_predictions(tracer):
    student = tracer.student()
    for row in LOG.head(10).itertuples():
        student.observe(row.question_id, row.correct)
        probability = student.predict(LOG.question_id[:3].tolist())
    return probability


@pytest.mark.parametrize("case", CASES, ids=str)
def test_trains_in_a_graph_and_predicts_on_the_device(case, any_cuda, caplog):
    training = {"precision": "auto", "epochs": 1, "batch_size": 4} if case.neural else {}
    tracer = case.tracer(device="cuda", **training).fit(LOG)
    assert tracer.fitted.model.device.type == "cuda"
    assert any(graph.replays for graph in any_cuda.graphs) == case.neural and "eagerly" not in caplog.text
    assert np.isfinite(tracer.predict_proba(LOG)).all() and np.isfinite(live_predictions(tracer)).all()


def test_a_live_prediction_of_the_default_model_waits_for_the_device_at_most_once(simulated_cuda):
    student, question = Case("tally").tracer(device="cuda", epochs=1).fit(LOG).student(), LOG.question_id[0]
    for _ in range(2):
        simulated_cuda.waits.clear()
        student.observe(question, 1)
        student.predict(question)
    assert len(simulated_cuda.waits) <= 1, simulated_cuda.waits
