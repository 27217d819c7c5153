from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import DataError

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
    before, said = tracer.fitted, tracer.predict_proba(TEST)
    tracer.partial_fit(LATER.assign(correct=1 - LATER.correct), validation=TEST, epochs=2)
    assert not tracer.update_["accepted"] and "rejected" in caplog.text
    assert tracer.fitted is before and (tracer.predict_proba(TEST) == said).all()
    assert tracer.evaluate(LATER)["left_out"] == 0


@pytest.mark.parametrize("backbone", ["tally", "best_lr"])
def test_an_update_that_helps_is_accepted_and_its_held_out_answers_stay_new(backbone):
    tracer = trained(backbone)
    log, earlier = with_hard_question(OLD), tracer.student()
    said = earlier.predict("hard", "ratios")
    outcome = tracer.partial_fit(log).update_
    assert outcome["accepted"] and outcome["log_loss_gain_low"] > 0
    assert outcome["trained_answers"] + outcome["held_out_answers"] == outcome["new_answers"]
    assert tracer.evaluate(log)["answers"] == outcome["held_out_answers"]
    assert (
        tracer.student().predict("hard", "ratios") < said - 0.2 and earlier.predict("hard", "ratios") == said
    )


def test_too_few_students_cannot_change_the_model_unless_forced():
    tracer, few = trained("best_lr"), SCHOOL[NUMBER.between(61, 63)]
    assert "6 students" in tracer.partial_fit(few).update_["reason"]
    assert tracer.partial_fit(few, force=True).update_["trained_answers"] == len(few)
    assert tracer.partial_fit(few).update_["new_answers"] == 0


def test_only_the_new_answers_enter_the_loss(monkeypatch):
    from goodfast.training.step import Step

    tracer, scored, backward = trained("qdkt"), [], Step._backward
    log = with_hard_question(OLD)
    new = tracer.evaluate(log)["answers"]
    monkeypatch.setattr(
        Step, "_backward", lambda s, b: (scored.append(int((b.share > 0).sum())), backward(s, b))
    )
    tracer.partial_fit(log, epochs=1, force=True)
    assert sum(scored) == new < len(log) / 2


@pytest.mark.parametrize(
    "answers", [OLD[:0], LATER[:1], with_hard_question(OLD)], ids=["none", "one", "many"]
)
def test_unanswered_new_questions_are_kept_whatever_becomes_of_the_answers(answers):
    tracer = trained("best_lr").partial_fit(pd.concat([answers, CATALOGUE]))
    assert tracer.update_["accepted"] == (len(answers) > 1)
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
