import itertools

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer

TRUE = {"a": (0.3, 0.2, 0.0, 0.2, 0.1), "b": (0.6, 0.1, 0.0, 0.3, 0.05)}  # prior, learn, forget, guess, slip


def drawn(truth, students=3000, steps=10):
    rng, parts = np.random.default_rng(0), []
    for concept, (prior, learn, forget, guess, slip) in truth.items():
        known = rng.random(students) < prior
        for _ in range(steps):
            correct = rng.random(students) < np.where(known, 1 - slip, guess)
            parts.append(
                pd.DataFrame({"user_id": range(students), "concept_id": concept, "correct": correct})
            )
            known = rng.random(students) < np.where(known, 1 - forget, learn)
    return pd.concat(parts, ignore_index=True)


def fitted(log, forgetting):
    tracer = KnowledgeTracer("bkt", backbone_options={"forgetting": forgetting}, progress=False).fit(log)
    return tracer, tracer.fitted.features.parameters(tracer.fitted.features.counts)[1:]


@pytest.mark.parametrize("forget", [0.0, 0.1])
def test_it_recovers_the_parameters_that_made_the_answers(forget):
    truth = {name: (*values[:2], forget, *values[3:]) for name, values in TRUE.items()}
    _, parameters = fitted(drawn(truth), forget > 0)
    np.testing.assert_allclose(parameters, list(truth.values()), atol=0.04)
    assert parameters[:, 2].any() == (forget > 0)


def test_a_prediction_is_the_sum_over_every_path_of_hidden_states(tmp_path):
    tracer, ((prior, learn, forget, guess, slip), _) = fitted(drawn(TRUE, 100), True)

    def chance_of(marks):
        total = 0
        for path in itertools.product([0, 1], repeat=len(marks)):
            to_know = [prior, *(1 - forget if state else learn for state in path[:-1])]
            right = [1 - slip if state else guess for state in path]
            pairs = zip([*path, *marks], [*to_know, *right], strict=True)
            total += np.prod([chance if happened else 1 - chance for happened, chance in pairs])
        return total

    marks = [0, 1, 1, 0, 1]
    tracer.save(tmp_path)
    log = pd.DataFrame({"user_id": "new", "concept_id": "a", "correct": marks})
    got = KnowledgeTracer.load(tmp_path).predict_proba(log)
    assert got[1:] == pytest.approx([chance_of([*marks[:n], 1]) / chance_of(marks[:n]) for n in range(1, 5)])
