import numpy as np
import pytest

import goodfast
from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError
from goodfast.inference import explanations

LOG = simulate(20, 14, questions=12, concepts=3)
ROWS = LOG[LOG.user_id == "s1"].head(14).reset_index(drop=True)
BUNDLED = ROWS.assign(bundle_id=ROWS.index // 3)


@pytest.fixture(scope="module", params=["tally", "akt", "best_lr", "bkt"])
def tracer(request):
    return KnowledgeTracer(request.param, epochs=1, window=8, progress=False).fit(LOG)


@pytest.mark.parametrize("rows", [ROWS, BUNDLED], ids=["alone", "in bundles"])
def test_an_effect_is_the_prediction_less_that_of_a_student_without_the_answer(tracer, rows, monkeypatch):
    monkeypatch.setattr(explanations, "SHARING_A_START", 4)
    student = tracer.student(rows)
    chance = student.predict("q3")[0]
    effects = np.array([chance - tracer.student(rows.drop(row)).predict("q3")[0] for row in rows.index])
    table = student.explain("q3", count=99)
    np.testing.assert_allclose(table.sort_index().effect, effects, atol=1e-5)
    assert table.effect.abs().is_monotonic_decreasing and table.probability.iloc[0] == pytest.approx(chance)
    assert table.sort_index().question_id.tolist() == rows.question_id.tolist()
    recent = student.explain("q3", count=2, last=5)
    np.testing.assert_allclose(abs(recent.effect), np.sort(abs(effects[-5:]))[:-3:-1], atol=1e-5)


def test_a_new_student_has_nothing_to_explain_and_several_questions_are_refused(tracer):
    assert tracer.student().explain("q1").empty
    with pytest.raises(ArgumentError, match="one question"):
        tracer.student().explain(["q1", "q2"])


def test_knowledge_over_time_is_the_prediction_for_a_new_question_after_each_answer(tracer):
    table = tracer.student(ROWS).knowledge_over_time()
    assert list(table) == ROWS.concept_id.unique().tolist() and len(table) == len(ROWS) + 1
    for count in (0, 5, len(ROWS)):
        wanted = tracer.student(ROWS[:count]).predict(["new"] * table.shape[1], list(table))
        np.testing.assert_allclose(table.loc[count], wanted, atol=1e-5)


@pytest.mark.parametrize("dropped, kept", [("concept_id", "question_id"), ("question_id", "concept_id")])
def test_knowledge_over_time_with_one_kind_of_id(dropped, kept):
    student = KnowledgeTracer("pfa").fit(LOG.drop(columns=dropped)).student(ROWS.drop(columns=dropped))
    table = student.knowledge_over_time()
    assert list(table) == ROWS[kept].unique().tolist()
    np.testing.assert_allclose(table.iloc[-1], student.predict(list(table)), atol=1e-6)


def test_the_heat_map_has_a_dot_for_each_answer_and_draws_names_as_text(tmp_path):
    rows = ROWS.assign(concept_id="$\\broken{" + ROWS.concept_id + "$")
    figure = goodfast.plot_knowledge(KnowledgeTracer.pretrained().student(rows).knowledge_over_time())
    figure.savefig(tmp_path / "map.png")
    _, wrong, right = figure.axes[0].collections
    assert [len(dots.get_offsets()) for dots in (wrong, right)] == np.bincount(ROWS.correct).tolist()
