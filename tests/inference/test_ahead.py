from dataclasses import replace

import numpy as np
import pytest

import goodfast
from goodfast.data.log import UNANSWERED
from goodfast.errors import ArgumentError
from goodfast.inference.evaluate import probabilities

FRAME = goodfast.simulate(12, 10, 10, 3)


@pytest.fixture(scope="module", params=["tally", "das3h"])
def tracer(request):
    return goodfast.KnowledgeTracer(request.param, epochs=1, window=4, progress=False).fit(FRAME)


@pytest.mark.parametrize("bundled", [False, True])
@pytest.mark.parametrize("steps", [2, 5])
def test_a_prediction_is_that_from_the_history_before_the_hidden_answers(tracer, steps, bundled):
    log = tracer.read(FRAME)
    log = log.select(log.student < 2)
    log = replace(log, bundle=np.arange(len(log), dtype=np.int32) // 3 if bundled else None)
    ahead = probabilities(tracer.fitted, log, steps_ahead=steps)
    for row in range(len(log)):
        start = log.offsets[log.student[row]]
        first_hidden = max(row - steps + 1, start)
        # The log ends at the first hidden answer, which asks this row's question instead.
        cut = log.select(np.arange(start, first_hidden + 1))
        cut.question[-1], cut.concept_set[-1] = log.question[row], log.concept_set[row]
        assert ahead[row].item() == pytest.approx(probabilities(tracer.fitted, cut)[-1].item(), abs=1e-4)


def test_rows_without_an_answer_are_no_steps(tracer):
    log = tracer.read(FRAME)
    log.correct[::3] = UNANSWERED
    got = probabilities(tracer.fitted, log, log.answered, 3)
    assert got == pytest.approx(probabilities(tracer.fitted, log.select(log.answered), None, 3), abs=1e-4)


def test_evaluate_scores_the_same_answers_at_any_distance(tracer):
    near, far = (tracer.evaluate(FRAME, all=True, steps_ahead=steps) for steps in (1, 10**12))
    assert near["answers"] == far["answers"] and near["kl"] != far["kl"]
    with pytest.raises(ArgumentError, match="steps_ahead must be"):
        tracer.evaluate(FRAME, steps_ahead=0)
