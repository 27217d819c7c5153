from itertools import groupby

import numpy as np
import pandas as pd
import pytest

import goodfast
from goodfast.errors import ArgumentError, DataError
from goodfast.teaching.profile import RECENT
from goodfast.teaching.recommend import RUN, SHORTLIST, SUITABLE
from goodfast.tracer import Tracer

LOG = goodfast.simulate(150, 40, 120, 6)
QUESTIONS_OF = LOG.groupby("concept_id").question_id.unique()
START, DAY = int(LOG.timestamp.max()), 86_400_000
NEW = pd.DataFrame({"question_id": ["n1", "n2"], "concept_id": ["ratios", "juggling"]})


@pytest.fixture(scope="module")
def trained():
    return Tracer("best_lr", progress=False).fit(LOG)


@pytest.fixture
def tracer(trained):
    return Tracer("best_lr", progress=False)._adopt(trained.fitted)


def practise(student, concept, marks, timestamp=None):
    for question, correct in zip(QUESTIONS_OF[concept], marks, strict=False):
        student.observe(question, correct, timestamp=timestamp)
    return student


def offered(student, **options):
    return set(student.recommend(10_000, **options).question_id)


@pytest.mark.parametrize("success", [0.1, 0.7, 0.95])
def test_a_tutor_repeats_no_recent_question_and_stays_on_a_concept(tracer, success):
    student, rng, asked = tracer.student(), np.random.default_rng(0), []
    for _ in range(40):
        asked.append(student.recommend(1).iloc[0])
        student.observe(asked[-1].question_id, rng.random() < success)
    asked = pd.DataFrame(asked)
    assert all(asked.question_id[i : i + RECENT + 1].is_unique for i in range(40))
    runs = [len(list(run)) for _, run in groupby(asked.concept_id)]
    assert len(runs) <= 20 and max(runs) <= 3 * RUN and asked.concept_id.nunique() >= 3


def test_started_concepts_come_first_and_mastered_ones_last(tracer):
    student = practise(practise(tracer.student(), "ratios", [1, 0]), "decimals", [1] * 12)
    table = student.recommend(10)
    assert table.concept_id[0] == "ratios" and table.reason[0].startswith("started, not yet mastered")
    assert "decimals" not in set(table.concept_id) and table.concept_id.nunique() >= 3
    assert "a new concept" in set(table.reason)
    np.testing.assert_allclose(table.probability, student.predict(table.question_id), atol=1e-6)
    pd.testing.assert_frame_equal(student.recommend(3), table[:3])


@pytest.mark.parametrize("target", [0.4, 0.7])
def test_questions_are_of_suitable_difficulty(tracer, target):
    assert ((tracer.student().recommend(5, target=target).probability - target).abs() < SUITABLE + 0.02).all()


def test_the_filters(tracer):
    student, ratios = practise(tracer.student(), "ratios", [1, 0, 1]), list(QUESTIONS_OF["ratios"])
    assert offered(student, concept="ratios") == set(ratios)
    assert offered(student, concept="ratios", exclude_seen=True) == set(ratios[3:])
    assert offered(student, among=[]) == set()
    table = student.recommend(among=ratios[:4])
    assert table.question_id.tolist() == [ratios[3], *ratios[:3]]
    assert table.seen.tolist() == [False, True, True, True] and "asked recently" in table.reason[1]
    student.observe("elsewhere", 1, "juggling")
    assert offered(student, concept="juggling") == set()


@pytest.mark.parametrize("timed", [True, False])
def test_review_prefers_what_was_known_and_has_been_left_longest(tracer, timed):
    student = tracer.student()
    assert student.recommend(goal="review").empty
    for day, concept in [(0, "ratios"), (58, "decimals"), (60, "fractions")]:
        practise(student, concept, [1, 1, 0, 1, 1], START + day * DAY if timed else None)
    table = student.recommend(99, goal="review")
    assert table.concept_id[0] == "ratios" and set(table.concept_id) == {"ratios", "decimals", "fractions"}
    assert ("60 days" if timed else "10 answers ago") in table.reason[0]
    if timed:
        assert "90 days" in student.recommend(1, goal="review", timestamp=START + 90 * DAY).reason[0]


def test_a_large_catalogue_is_shortlisted_without_losing_the_current_concept(tracer, monkeypatch):
    tracer.add_questions(pd.DataFrame({"question_id": range(3000), "concept_id": np.arange(3000) % 70}))
    student, sizes = practise(tracer.student(), "ratios", [1]), []
    predict = student.predict
    monkeypatch.setattr(
        student, "predict", lambda asked, **o: sizes.append(len(asked)) or predict(asked, **o)
    )
    table = student.recommend()
    assert sizes == [SHORTLIST] and table.reason[0].startswith("continues") and table.concept_id.nunique() > 3
    assert len(offered(student)) == 3120


def test_added_and_retired_questions_reach_live_students_and_are_saved(tracer, tmp_path):
    student = practise(tracer.student(), "ratios", [1, 0])
    before = (
        student.predict(["q1", "n1"], [None, "ratios"]),
        tracer.predict_proba(LOG[:99]),
        student.mastery(),
    )
    tracer.add_questions(NEW).retire_questions(["q1", "q2"]).save(tmp_path / "model")
    restored = Tracer.load(tmp_path / "model").load_student(student.state())
    for each in (student, restored):
        assert offered(each) == set(LOG.question_id) - {"q1", "q2"} | {"n1", "n2"}
        assert offered(each, concept="juggling") == {"n2"} and offered(each, among=["q1", "q3"]) == {"q3"}
        np.testing.assert_allclose(each.predict(["q1", "n1"]), before[0], atol=1e-6)
        pd.testing.assert_series_equal(each.mastery().drop("juggling"), before[2])
        each.observe("n2", True)
        assert each.mastery_table().answers["juggling"] == 1
    np.testing.assert_array_equal(tracer.predict_proba(LOG[:99]), before[1])
    assert tracer.predict_class([student, tracer.student()], ["n1"]).shape == (2, 1)

    tracer.add_questions(pd.DataFrame({"question_id": ["q1", "n1"], "concept_id": [None, "decimals"]}))
    concepts = student.recommend(999).set_index("question_id").concept_id
    assert concepts["q1"] in QUESTIONS_OF and concepts["n1"] == "decimals" and "q2" not in concepts


def test_an_update_keeps_the_catalogue(tracer):
    tracer.add_questions(NEW).retire_questions("q1")
    tracer.partial_fit(LOG[:300].assign(user_id="new " + LOG.user_id), force=True)
    assert offered(tracer.student()) == set(LOG.question_id) - {"q1"} | {"n1", "n2"}


def test_a_prediction_that_knows_nothing_of_its_question_is_marked(tracer, caplog):
    log = pd.DataFrame(
        {"user_id": "a", "question_id": ["x", "y", "q1"], "concept_id": [None, "ratios", None]}
    )
    log["correct"] = 1
    assert tracer.predict_table(log).unknown.tolist() == [True, False, False]
    assert "unknown" not in tracer.predict_table(log[1:])
    tracer.student().predict(["q1", "y"], [None, "ratios"])
    assert not caplog.text
    tracer.student().predict(["q1", "mystery"])
    assert "mystery" in caplog.text


def test_mistakes_get_clear_errors_and_change_nothing(tracer):
    student, fitted = tracer.student(), tracer.fitted
    mistakes = {
        "Unknown goal": lambda: student.recommend(goal="relax"),
        "whole number": lambda: student.recommend(2.5),
        "from 0 to 1": lambda: student.recommend(target="high"),
        "'n1'.*add_questions": lambda: student.recommend(among=["q1", "n1"]),
        "Unknown question 'nope'": lambda: tracer.retire_questions(["q1", "nope"]),
        "id is empty": lambda: tracer.retire_questions(["q1", " "]),
        "needs an id": lambda: tracer.add_questions(NEW.assign(question_id=["n1", ""])),
        "empty": lambda: student.observe("", 1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((ArgumentError, DataError), match=message):
            mistake()
    assert tracer.fitted is fitted


@pytest.mark.parametrize(
    ("dropped", "message"), [("concept_id", "no concepts"), ("question_id", "no question")]
)
def test_a_model_with_one_kind_of_id_takes_only_that_kind(dropped, message):
    tracer = Tracer("pfa", progress=False).fit(LOG[:600].drop(columns=dropped))
    with pytest.raises(DataError, match=message):
        tracer.add_questions(NEW)
    assert {"n1", "n2"} <= offered(tracer.add_questions(NEW[["question_id"]]).student())
