"""pyKT's own classes as backbones. Three need pyKT's main branch, and skip without it."""

import numpy as np
import pandas as pd
import pytest
import torch

import goodfast
from goodfast import KnowledgeTracer
from goodfast.errors import ArgumentError, LeakError
from goodfast.models.custom.pykt.models import MODELS

pytest.importorskip("pykt", reason="pip install --no-deps pykt-toolkit")
LOG = goodfast.simulate(16, 10, 12, 4)
LOG.loc[LOG["question_id"] == "q3", "concept_id"] += ";reading"
MEMORY, ATTENTION = {"dim_s": 8, "size_m": 3}, {"d_model": 8, "n_blocks": 1, "d_ff": 8, "num_attn_heads": 2}
SMALL = {
    "atkt": {"skill_dim": 6, "answer_dim": 4, "hidden_dim": 8, "attention_dim": 4},
    "deep_irt": MEMORY,
    "dkt_plus": {"emb_size": 8},
    "dkvmn": MEMORY,
    "extrakt": ATTENTION,
    "iekt": {"emb_size": 4},
    "kqn": {"n_hidden": 8, "n_rnn_hidden": 8, "n_mlp_hidden": 8},
    "qikt": {"emb_size": 4},
    "stablekt": ATTENTION,
}


def tracer_of(name, plugin=None, **options):
    pytest.importorskip(f"pykt.models.{name}", reason="it needs pyKT's main branch")
    sizes = {"epochs": 1, "window": 6, "batch_size": 16, "sampling_steps": 1, "progress": False}
    return KnowledgeTracer(f"pykt:{name}", plugin, backbone_options=SMALL[name] | options, **sizes)


def module_of(tracer):
    return tracer.fitted.module.members[0].backbone.module


@pytest.mark.parametrize("plugin", [None, "good"])
@pytest.mark.parametrize("name", MODELS)
def test_it_trains_passes_the_leak_checks_and_is_saved(name, plugin, tmp_path, capsys):
    tracer = tracer_of(name, plugin).fit(LOG)
    assert type(module_of(tracer).theirs).__module__ == f"pykt.models.{name}"
    assert np.isfinite(tracer.history_["loss"]).all() and not capsys.readouterr().out
    tracer.save(tmp_path)
    expected, rows = tracer.predict_proba(LOG), LOG[:5]
    np.testing.assert_array_equal(KnowledgeTracer.load(tmp_path).predict_proba(LOG), expected)
    for seen in (0, 4):
        live = tracer.student(rows[:seen]).predict(rows["question_id"][seen])
        np.testing.assert_allclose(live, expected[seen], atol=1e-5)


@pytest.mark.parametrize("name", ["dkvmn", "dkt_plus", "kqn"])
def test_new_concepts_leave_the_old_ones_as_they_were(name):
    tracer = tracer_of(name).fit(LOG)
    before, new = tracer.predict_proba(LOG), LOG.assign(user_id="new", question_id="new", concept_id="new")
    tracer.set_params(learning_rate=1e-9).partial_fit(new[:1], force=True)
    np.testing.assert_allclose(tracer.predict_proba(LOG), before, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_cannot_tell_apart_ids_that_one_student_answered(name, tmp_path):
    a, b = (LOG[:4].assign(user_id=ids, question_id=ids, concept_id=ids) for ids in "ab")
    tracer = tracer_of(name).fit(pd.concat([LOG, a, b]), validation=LOG[:20].assign(user_id="c"))
    assert not np.allclose(tracer.predict_proba(a), tracer.predict_proba(b), atol=1e-6)
    tracer.save(tmp_path, record=False)
    published = KnowledgeTracer.load(tmp_path)
    np.testing.assert_allclose(published.predict_proba(a), published.predict_proba(b), atol=1e-6)


def test_the_prediction_is_that_of_pykts_class():
    tracer, rows = tracer_of("dkt_plus").fit(LOG), LOG[:6]
    answers = tracer.fitted.encode(tracer.read(rows))
    concept, correct = (torch.tensor(x[None]).long() for x in (answers.concept_set, answers.correct))
    theirs = module_of(tracer).theirs(concept, correct)[0, range(5), concept[0, 1:]]
    np.testing.assert_allclose(tracer.predict_proba(rows)[1:], theirs, atol=1e-6)


@pytest.mark.parametrize(("name", "weight"), [("dkt_plus", "lambda_r"), ("atkt", "beta")])
def test_the_loss_is_pykts_own(name, weight):
    without, with_it = (tracer_of(name, **{weight: w}).fit(LOG).history_["loss"][0] for w in (0.0, 1.0))
    assert with_it > without + 0.4


def test_atkt_as_first_published_is_refused():
    with pytest.raises(LeakError, match="later answers"):
        tracer_of("atkt", fix=False).fit(LOG)


def test_a_wrong_name_is_explained():
    with pytest.raises(ArgumentError, match="Did you mean 'dkvmn'"):
        KnowledgeTracer("pykt:dkvm").fit(LOG)
