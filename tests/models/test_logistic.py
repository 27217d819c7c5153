import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import goodfast
from goodfast import KnowledgeTracer
from goodfast.errors import ArgumentError
from goodfast.models.baselines.das3h import DAS3H, SPANS_MS

MODELS = {
    "irt": {"backbone": "irt"},
    "irt with ability": {"backbone": "irt", "backbone_options": {"estimate_ability": True}},
    "pfa": {"backbone": "pfa"},
    "das3h": {"backbone": "das3h"},
    "das3h at display": {"backbone": "das3h", "timestamps": "start"},
    "best_lr": {"backbone": "best_lr"},
}
every_model = pytest.mark.parametrize("params", MODELS.values(), ids=MODELS)


def school(students=60, seed=0):
    """A third of the questions have two concepts, and gaps run from seconds to months."""
    log = goodfast.simulate(students, 30, 30, 4, seed=seed)
    log.loc[log.question_id.str[1:].astype(int) % 3 == 0, "concept_id"] += ";reading"
    gaps = pd.Series(10 ** np.random.default_rng(seed).uniform(4, 9.5, len(log))).round()
    return log.assign(timestamp=1.7e12 + gaps.groupby(log.user_id).cumsum())


def fitted(params, log):
    return KnowledgeTracer(**params, window=10, progress=False).fit(log)


@pytest.mark.parametrize("timestamps", ["start", None])
def test_das3h_counts_what_a_loop_counts(timestamps):
    log = school()
    tracer = fitted({"backbone": "das3h", "timestamps": timestamps}, log)
    answers = tracer.fitted.encode(tracer.read(log[log.user_id.isin(["s1", "s2", "s3"])]))
    got = tracer.fitted.model.features.of_concepts(answers).reshape(-1, 5, 2)
    concepts, want = answers.concepts, np.zeros((*answers.concepts.shape, 5, 2))
    for row, slot in zip(*np.nonzero(concepts), strict=True):
        earlier = (answers.student == answers.student[row]) & (np.arange(len(answers)) < row)
        earlier &= (concepts == concepts[row, slot]).any(1)
        end = answers.timestamp[row if timestamps else row - 1]
        for w, span in enumerate([np.inf, *SPANS_MS]):
            inside = earlier & (answers.timestamp >= end - span)
            want[row, slot, w] = answers.correct[inside].sum(), inside.sum()
    assert len({want[:, :, w].sum() for w in range(5)}) == 5
    np.testing.assert_allclose(got, np.log1p(want[concepts > 0]), rtol=1e-6)


def test_best_lr_is_scikit_learns_regression_on_hand_built_features():
    log = school()
    tracer = fitted(MODELS["best_lr"], log)
    table = pd.get_dummies(log.question_id).astype(float)

    def add_counts(name, keys, applies):
        for kind, counted in {"wins": log.correct * applies, "attempts": 0 * log.correct + applies}.items():
            table[f"{name} {kind}"] = np.log1p(counted.groupby(keys).cumsum() - counted) * applies

    add_counts("overall", log.user_id, 1)
    add_counts("question", [log.user_id, log.question_id], 1)
    for concept, applies in log.concept_id.str.get_dummies(";").items():
        table[concept] = applies
        add_counts(concept, log.user_id, applies)
    read = tracer.read(log)
    trained = log.user_id.isin(read.students[tracer.fitted.record.find(read.students) >= 0])
    reference = LogisticRegression(tol=1e-8, max_iter=2000).fit(table[trained], log.correct[trained])
    np.testing.assert_allclose(tracer.predict_proba(log), reference.predict_proba(table)[:, 1], atol=2e-3)


@every_model
def test_a_live_student_equals_the_log(params):
    tracer, rows = fitted(params, school()), school(1, seed=5)
    # An unseen question, and a set that is wider than any in training and has an unseen concept.
    rows.loc[4, "question_id"] = "new"
    rows.loc[[7, 9], "concept_id"] = "fractions;ratios;reading;spelling"
    student, got = tracer.student(), []
    for row in rows.itertuples():
        got.append(student.predict(row.question_id, row.concept_id, row.timestamp)[0])
        student.observe(row.question_id, row.correct, row.concept_id, row.timestamp)
    np.testing.assert_allclose(got, tracer.predict_proba(rows), atol=1e-6)
    at_once = tracer.student(rows[:-1]).predict(row.question_id, row.concept_id, row.timestamp)
    np.testing.assert_allclose(at_once, got[-1], atol=1e-6)


@every_model
def test_unanswered_rows_are_not_history(params):
    log = school()
    tracer, gappy = fitted(params, log), log.assign(correct=log.correct.mask(log.index % 3 == 0))
    got = tracer.predict_proba(gappy)[gappy.correct.notna()]
    np.testing.assert_allclose(got, tracer.predict_proba(gappy.dropna()), atol=1e-6)


@pytest.mark.parametrize("name", ["irt with ability", "pfa", "das3h", "best_lr"])
def test_nothing_leaks(name):
    params = MODELS[name]
    assert goodfast.check_causality(params["backbone"], window=20, **params.get("backbone_options", {}))


def test_irt_uses_earlier_answers_only_when_asked_to():
    log, new = school(150), school(50, seed=0).assign(user_id=lambda t: "new " + t.user_id)
    plain, running = fitted(MODELS["irt"], log), fitted(MODELS["irt with ability"], log)
    assert pd.Series(plain.predict_proba(new)).groupby(new.question_id).std().max() < 1e-6
    assert running.evaluate(new)["auc"] > plain.evaluate(new)["auc"] + 0.02


def test_das3h_without_timestamps_keeps_one_window_and_says_so():
    model = fitted(MODELS["das3h"], school().drop(columns="timestamp")).fitted.model
    assert model.members[0].backbone.concept.weight.shape[1] == 3
    assert "no timestamps" in DAS3H.caveat(model.plan.sizes)


@every_model
def test_partial_fit_learns_new_ids_and_keeps_the_old(params, tmp_path):
    log = school(150)
    fitted(params, log).save(tmp_path)
    tracer = KnowledgeTracer.load(tmp_path)
    before = tracer.predict_proba(log)
    new = pd.DataFrame(
        {
            "user_id": np.repeat([f"new {i}" for i in range(15)], 2),
            "question_id": ["easy", "hard"] * 15,
            "concept_id": ["sums", "proofs"] * 15,
            "correct": [1, 0] * 15,
        }
    )
    easy, hard = tracer.partial_fit(new).student().predict(["easy", "hard"])
    assert easy > hard + 0.4
    assert np.abs(tracer.predict_proba(log) - before).mean() < 0.02


def test_a_plugin_is_refused():
    with pytest.raises(ArgumentError, match="not a neural model"):
        KnowledgeTracer("pfa", "good").fit(school())


@pytest.mark.parametrize("name", ["irt", "pfa", "das3h", "best_lr"])
def test_the_penalty_shrinks_the_weights_and_a_setting_that_cannot_work_is_refused(name):
    log = goodfast.simulate(30, 15, 10)
    tracers = (goodfast.KnowledgeTracer(name, backbone_options={"penalty": p}) for p in (1.0, 1e5))
    usual, shrunk = (tracer.fit(log).predict_proba(log).std() for tracer in tracers)
    assert shrunk < usual / 20
    for setting in ({"weight_decay": 0.1}, {"backbone_options": {"penalty": 0}}):
        with pytest.raises(goodfast.GoodfastError, match="penalty"):
            goodfast.KnowledgeTracer(name, **setting).fit(log)
