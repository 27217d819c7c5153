"""Extra features and a table of questions, from the log to `tally`, a user's backbone and a live student."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from torch import nn

import goodfast
from goodfast import KnowledgeTracer, check_causality, read_log, simulate
from goodfast.cli import app
from goodfast.errors import ArgumentError, DataError, LeakError

INPUTS = {"features": ["hints", "mood", "mode", "noise"], "known_before": ["mode", "noise"]}


def school():
    """Marks follow the mode, the noise in the room, and the hints and mood of the answer before."""
    log, rng = simulate(160, 30, questions=40, concepts=4), np.random.default_rng(0)
    log["hints"] = rng.poisson(0.7, len(log))
    log["noise"] = rng.lognormal(8, 1, len(log))
    log["mode"], log["mood"] = (
        rng.choice(["quiz", "drill"], len(log)),
        rng.choice(["calm", "tired"], len(log)),
    )
    before = log.groupby("user_id")[["hints", "mood"]].shift()
    against = (
        (before.hints > 0) * 1.0 + (before.mood == "tired") + (log["mode"] == "quiz") + (log.noise > 3000)
    )
    return log.assign(correct=(rng.logistic(4 - 2 * against) > 0).astype(int))


LOG = school()
IS_TEST = LOG.user_id.str[1:].astype(int) > 120
TRAIN, TEST = LOG[~IS_TEST], LOG[IS_TEST].reset_index(drop=True)
STEP = TEST.groupby("user_id").cumcount()


class Mine(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.mode = nn.Embedding(sizes.features["mode"].codes, 4)
        self.mood = nn.Embedding(sizes.features["mood"].codes, 4)
        self.usual_noise = sizes.features["noise"].centre

    def after(self, batch):
        return torch.cat([self.mood(batch.features["mood"]), batch.features["hints"][..., None]], -1)

    def forward(self, batch):
        loud = (batch.features["noise"] / self.usual_noise).log1p()[..., None]
        return torch.cat([self.mode(batch.features["mode"]), loud, batch.previous(self.after(batch))], -1)


@cache
def trained(backbone):
    settings = {} if backbone == "tally" else {"epochs": 6, "learning_rate": 3e-3}
    return KnowledgeTracer(backbone, **INPUTS, **settings, progress=False).fit(TRAIN)


both = pytest.mark.parametrize("backbone", ["tally", Mine])


@both
@pytest.mark.parametrize("name", INPUTS["features"])
def test_each_feature_is_learned_from(backbone, name):
    shuffled = TEST.assign(**{name: np.random.default_rng(0).permutation(TEST[name])})
    whole, without = (trained(backbone).evaluate(log)["auc"] for log in (TEST, shuffled))
    assert whole > without + 0.02


@both
def test_a_feature_reaches_its_own_prediction_only_if_it_is_known_before(backbone):
    tracer, at = trained(backbone), STEP == 5
    usual = tracer.predict_proba(TEST)
    for name, value in {"hints": 9, "mood": "tired", "mode": "quiz", "noise": 1e5}.items():
        moved = tracer.predict_proba(TEST.assign(**{name: TEST[name].mask(at, value)})) != usual
        assert STEP[moved].min() == (5 if name in INPUTS["known_before"] else 6)


@both
def test_a_live_student_equals_the_batch_with_missing_and_unknown_values(backbone, tmp_path):
    rows = TEST[TEST.user_id == TEST.user_id[0]][:12].astype({"hints": float})
    rows.loc[2, "hints"], rows.loc[3, "mood"], rows.loc[4, "mode"], rows.loc[5, "noise"] = (
        None,
        "new",
        None,
        None,
    )
    trained(backbone).save(tmp_path)
    tracer = KnowledgeTracer.load(tmp_path, backbone=None if backbone == "tally" else backbone)
    student, live = tracer.student(rows[:1]), []
    for row in rows[1:].to_dict("records"):
        question, timing = row["question_id"], {"timestamp": row["timestamp"]}
        live += [*student.predict(question, features={n: row[n] for n in INPUTS["known_before"]}, **timing)]
        features = {name: row[name] for name in INPUTS["features"]}
        student.observe(question, row["correct"], elapsed_ms=row["elapsed_ms"], features=features, **timing)
        student = tracer.load_student(json.loads(json.dumps(student.state())))
    assert_allclose(live, trained(backbone).predict_proba(rows)[1:], atol=1e-4)


def test_the_leak_check_changes_the_features():
    class Peeking(Mine):
        def forward(self, batch):
            return self.after(batch)

    with pytest.raises(LeakError, match="its own or later features"):
        KnowledgeTracer(Peeking, **INPUTS).fit(TRAIN)
    sizes = trained(Mine).fitted.model.plan.sizes
    assert check_causality(Mine, sizes=sizes) and not check_causality(Peeking, sizes=sizes)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"backbone": "akt", "features": ["hints"]}, ArgumentError, "akt takes no features"),
        ({"features": ["hint"]}, DataError, "hint"),
        ({"features": ["hints"], "known_before": ["mode"]}, ArgumentError, "not among the features"),
        ({"features": ["correct"], "known_before": ["correct"]}, ArgumentError, "part of the answer"),
        ({"questions": pd.DataFrame({"question_id": ["other"]})}, DataError, "none of the log's"),
    ],
)
def test_inputs_that_cannot_work_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        KnowledgeTracer(**settings).fit(TRAIN)


def test_a_later_log_must_have_the_features():
    for log in (TEST.drop(columns="hints"), read_log(TEST)):
        with pytest.raises(goodfast.GoodfastError, match="hints"):
            trained("tally").predict_proba(log)


def test_an_update_keeps_the_features():
    tracer = KnowledgeTracer(progress=False).fit(TRAIN[:1500], **INPUTS)
    before = tracer.evaluate(TEST)["auc"]
    later = TRAIN[~TRAIN.user_id.isin(TRAIN.user_id[:1500])]
    assert tracer.partial_fit(later, force=True).evaluate(TEST)["auc"] > before


def rated_school():
    """300 questions of one concept, whose difficulty a teacher's rating gives away."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"question_id": [f"q{n}" for n in range(300)], "concept_id": "all"})
    table["rating"], table["length"] = rng.integers(1, 6, 300), rng.normal(size=300)
    asked = rng.integers(300, size=4000)
    log = pd.DataFrame({"user_id": np.arange(4000) // 40, "question_id": table.question_id.to_numpy()[asked]})
    log["correct"] = (rng.logistic(3 - table.rating.to_numpy()[asked]) > 0).astype(int)
    return log, table, asked >= 240


RATED, TABLE, IS_NEW = rated_school()


class Rated(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.column = sizes.question_features.index("rating")

    def forward(self, batch):
        return batch.question_features[..., self.column, None] - 3


@pytest.mark.parametrize("backbone", ["tally", Rated])
def test_a_questions_numbers_predict_it_before_anyone_has_answered_it(backbone, tmp_path):
    def fitted(table):
        return KnowledgeTracer(backbone, questions=table, epochs=3, progress=False).fit(RATED[~IS_NEW])

    def auc(tracer):
        return roc_auc_score(RATED.correct[IS_NEW], tracer.predict_proba(RATED)[IS_NEW])

    listed, late = fitted(TABLE), fitted(TABLE[:240])
    assert auc(listed) > 0.78 and auc(late) < 0.6
    late.add_questions(TABLE[240:]).save(tmp_path)
    late = KnowledgeTracer.load(tmp_path, backbone=None if backbone == "tally" else backbone)
    assert_allclose(late.predict_proba(RATED), listed.predict_proba(RATED), atol=1e-5)
    rows = RATED[:30]
    assert_allclose(
        late.student(rows[:-1]).predict(rows.question_id[29]), late.predict_proba(rows)[-1], atol=1e-4
    )


def test_numbers_that_say_nothing_change_little():
    plain, with_noise = (
        KnowledgeTracer(questions=table, progress=False).fit(RATED[~IS_NEW]).predict_proba(RATED)
        for table in (TABLE[["question_id", "concept_id"]], TABLE.drop(columns="rating"))
    )
    assert abs(plain - with_noise).mean() < 0.02


def test_concepts_in_the_table_stand_for_a_column_of_the_log(tmp_path):
    log = simulate(30, 15)
    log.drop(columns="concept_id").to_csv(tmp_path / "log.csv", index=False)
    log[["question_id", "concept_id"]].drop_duplicates().to_csv(tmp_path / "questions.csv", index=False)
    files = [tmp_path / "log.csv", "--questions", tmp_path / "questions.csv", "--out", tmp_path / "model"]
    app(["train", *map(str, files)], standalone_mode=False)
    want = KnowledgeTracer(progress=False).fit(log).predict_proba(log)
    assert_array_equal(KnowledgeTracer.load(tmp_path / "model").predict_proba(tmp_path / "log.csv"), want)
