from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import DataError
from goodfast.training import lesson, update

SCHOOL = simulate(240, 24)
NUMBER = SCHOOL.user_id.str[1:].astype(int)
OLD, LATER, TEST = SCHOOL[NUMBER <= 60], SCHOOL[NUMBER.between(61, 200)], SCHOOL[NUMBER > 200]
CATALOGUE = pd.DataFrame(
    {"user_id": "catalogue", "question_id": ["A", "B"], "concept_id": ["ratios", "surds"], "correct": np.nan}
)


@cache
def _trained(backbone):
    sizes = {"d_model": 16, "epochs": 4} if backbone.endswith("dkt") else {}
    return KnowledgeTracer(backbone, progress=False, **sizes).fit(OLD, validation=TEST)


def trained(backbone):
    return copy(_trained(backbone))


def with_hard_question(log):
    """Each student ends on a new question, which nobody gets right."""
    last = log.groupby("user_id").tail(1)
    return pd.concat([log, last.assign(question_id="hard", correct=0, timestamp=last.timestamp + 60_000)])


@pytest.mark.parametrize("backbone", ["tally", "best_lr", "qdkt"])
def test_a_rejected_update_changes_no_weight_table_or_record(backbone, caplog):
    tracer = trained(backbone)
    tracer.set_params(learning_rate=0.1 if tracer.fitted.plan.backbone.neural else None)
    before, said = tracer.fitted, tracer.predict_proba(TEST)
    tracer.partial_fit(LATER.assign(correct=1 - LATER.correct), validation=TEST, epochs=2)
    assert not tracer.update_["accepted"] and "rejected" in caplog.text
    assert tracer.fitted is before and (tracer.predict_proba(TEST) == said).all()
    assert tracer.evaluate(LATER)["left_out"] == 0


@pytest.mark.parametrize("backbone", ["tally", "best_lr"])
def test_an_update_takes_in_every_new_answer_those_of_its_trial_too(backbone):
    tracer = trained(backbone)
    log, earlier = with_hard_question(OLD), tracer.student()
    said = earlier.predict("hard", "ratios")
    outcome = tracer.partial_fit(log).update_
    assert outcome["accepted"] and outcome["log_loss_gain_low"] > 0
    assert outcome["trained_answers"] == outcome["new_answers"] == 60 == 3 * outcome["held_out_answers"]
    assert tracer.partial_fit(log).update_["new_answers"] == 0
    assert (
        tracer.student().predict("hard", "ratios") < said - 0.2 and earlier.predict("hard", "ratios") == said
    )


@pytest.mark.parametrize("students", [1, 2, 3])
def test_a_few_students_are_taken_in_too(students):
    few = SCHOOL[NUMBER.between(61, 60 + students)]
    outcome = trained("best_lr").partial_fit(few).update_
    assert outcome["trained_answers"] == len(few) and outcome["held_out_students"] == (students > 1)


def test_other_students_are_held_out_each_night(monkeypatch):
    held, judge = [], update._judge
    monkeypatch.setattr(update, "_judge", lambda *a: (held.append(set(a[2].student[a[3]])), judge(*a))[1])
    step = LATER.groupby("user_id").cumcount()
    tracer = trained("best_lr").partial_fit(LATER[step < 4]).partial_fit(LATER[step < 8])
    assert tracer.update_["accepted"] and len(held[0] & held[1]) < len(held[0]) / 2


@pytest.mark.parametrize("backbone", ["tally", "best_lr"])
def test_with_a_small_whole_log_the_model_is_that_of_a_new_fit(backbone):
    half = KnowledgeTracer(backbone, progress=False).fit(OLD[OLD.groupby("user_id").cumcount() < 12])
    fresh = trained(backbone).predict_proba(TEST)
    assert np.abs(half.predict_proba(TEST) - fresh).mean() > 0.02
    assert np.abs(half.partial_fit(OLD).predict_proba(TEST) - fresh).mean() < 0.005


def test_with_a_large_whole_log_the_tables_are_those_of_a_new_fit(monkeypatch):
    monkeypatch.setattr(lesson, "MOST_TO_START_AGAIN", 0)
    step = OLD.groupby("user_id").cumcount()
    tracer = KnowledgeTracer(progress=False).fit(OLD[step < 12]).partial_fit(OLD[step < 18]).partial_fit(OLD)
    questions = OLD.question_id.unique().tolist()
    ours, fresh = (
        fitted.features.tables()["by_question"][fitted.vocabulary.questions.codes(questions)]
        for fitted in (tracer.fitted, trained("tally").fitted)
    )
    np.testing.assert_allclose(ours, fresh, atol=1e-4)


def test_forgetting_the_students_does_not_let_a_class_replace_the_tables():
    tracer = trained("tally")
    tracer.forget(OLD.user_id.unique())
    before = tracer.predict_proba(TEST)
    after = tracer.partial_fit(SCHOOL[NUMBER.between(61, 62)], force=True).predict_proba(TEST)
    assert 0 < np.abs(after - before).mean() < 0.02


def test_a_small_class_with_every_mark_the_wrong_way_round_does_no_harm():
    tracer = KnowledgeTracer("qdkt", d_model=16, epochs=12, learning_rate=0.01, progress=False)
    before, odd = tracer.fit(SCHOOL[NUMBER <= 190]).evaluate(TEST), SCHOOL[NUMBER.between(191, 200)]
    after = tracer.partial_fit(odd.assign(correct=1 - odd.correct), epochs=30, force=True).evaluate(TEST)
    assert before["auc"] > 0.6 and after["auc"] > before["auc"] - 0.01 and after["kl"] < before["kl"] + 0.01


@pytest.mark.parametrize("backbone", ["tally", "best_lr", "qdkt"])
def test_a_history_may_hold_questions_that_the_model_never_met(backbone):
    renamed = OLD.assign(question_id="old " + OLD.question_id, concept_id="old " + OLD.concept_id)
    outcome = trained(backbone).partial_fit(with_hard_question(renamed), trained_on="times", epochs=1).update_
    assert outcome["new_answers"] == 60


def test_an_update_names_no_student(caplog):
    caplog.set_level("INFO", "goodfast")
    named = OLD.assign(user_id="pupil " + OLD.user_id).drop(columns="timestamp")
    tracer = KnowledgeTracer("pfa", progress=False).fit(named)
    caplog.clear()
    outcome = tracer.partial_fit(named[::-1]).update_
    assert outcome["unsure_answers"] > 0 and "--trained-on" in caplog.text
    assert "pupil" not in caplog.text + str(outcome)


def test_only_the_new_answers_enter_the_loss(monkeypatch):
    from goodfast.training.step import Step

    tracer, scored, loss = trained("qdkt"), [], Step._loss
    log = with_hard_question(OLD)
    new = tracer.evaluate(log, repeats="answers")["answers"]
    monkeypatch.setattr(
        Step, "_loss", lambda s, m, b: (scored.append(int((b.share > 0).sum())), loss(s, m, b))[1]
    )
    tracer.partial_fit(log, epochs=1, force=True)
    assert sum(scored) == new < len(log) / 2


@pytest.mark.parametrize(
    "answers", [OLD[:0], LATER[:1], with_hard_question(OLD)], ids=["none", "one", "many"]
)
def test_unanswered_new_questions_are_kept_whatever_becomes_of_the_answers(answers):
    tracer = trained("best_lr").partial_fit(pd.concat([answers, CATALOGUE]))
    assert tracer.update_["accepted"] == (len(answers) > 0)
    assert {"A", "B"} <= set(tracer.fitted.vocabulary.questions.names)
    assert tracer.student().predict("A") == tracer.student().predict("never seen", "ratios")


def test_a_validation_log_must_hold_answers_that_the_update_does_not():
    with pytest.raises(DataError, match="validation log"):
        trained("best_lr").partial_fit(LATER, validation=LATER)


@pytest.mark.parametrize("backbone", ["qdkt", "dkt"])
def test_a_question_that_nobody_has_answered_gets_no_random_row_from_a_later_update(backbone):
    tracer = trained(backbone).partial_fit(CATALOGUE)
    student = tracer.partial_fit(with_hard_question(OLD), epochs=1, force=True).student(OLD[:5])
    unknown = student.predict(["never seen", "nor this"], ["ratios", "unheard of"])
    np.testing.assert_allclose(student.predict(["A", "B"]), unknown, atol=1e-3)
