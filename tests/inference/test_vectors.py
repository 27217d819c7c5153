import numpy as np
import pytest
import torch

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError

LOG = simulate(20, 14, questions=12, concepts=3).sample(frac=1, random_state=0).reset_index(drop=True)


def fitted(backbone, **params):
    return KnowledgeTracer(backbone, epochs=1, window=8, progress=False, **params).fit(LOG)


def test_the_states_are_what_the_head_reads_in_the_logs_order():
    tracer = fitted("qdkt", d_model=8)
    log = LOG.assign(user_id=LOG.user_id.mask(LOG.index == 5))
    states = tracer.states(log)
    assert np.isnan(states).any(1).tolist() == (LOG.index == 5).tolist()
    chances = tracer.fitted.module.members[0].backbone.head(torch.from_numpy(states)).sigmoid()
    np.testing.assert_allclose(chances, tracer.predict_proba(log), atol=1e-5)


def test_a_questions_vector_is_the_one_that_its_states_hold():
    tracer = fitted("qdkt", d_model=8)
    vectors = tracer.question_vectors()
    known = LOG.question_id.isin(vectors.index)
    assert vectors.shape == (12, 8) and len(vectors.drop_duplicates()) == 12
    np.testing.assert_allclose(vectors.loc[LOG.question_id[known]], tracer.states(LOG)[known, 8:], atol=1e-6)


def test_a_loaded_default_model_has_both_and_a_logistic_one_has_neither(tmp_path):
    tracer = fitted(None)
    tracer.save(tmp_path)
    loaded = KnowledgeTracer.load(tmp_path)
    np.testing.assert_array_equal(loaded.states(LOG), tracer.states(LOG))
    assert loaded.question_vectors().equals(tracer.question_vectors())
    with pytest.raises(ArgumentError, match="not a neural model"):
        fitted("pfa").states(LOG)
