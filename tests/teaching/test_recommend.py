from itertools import groupby

import numpy as np
import pandas as pd
import pytest

import goodfast
from goodfast.errors import ArgumentError, DataError
from goodfast.teaching.catalogue import Listing
from goodfast.teaching.goals import RUN, SHORTLIST, SUITABLE
from goodfast.teaching.mastery import BREAK_ANSWERS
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
    assert all(asked.question_id[i : i + BREAK_ANSWERS + 1].is_unique for i in range(40))
    runs = [len(list(run)) for _, run in groupby(asked.concept_id[~asked.reason.str.match("keeps up")])]
    assert np.mean(runs) >= 2 and max(runs) <= 3 * RUN and asked.concept_id.nunique() >= 3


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


def test_the_weakest_concept_is_offered_however_hard_it_is(tracer):
    student = tracer.student()
    for concept in QUESTIONS_OF.index:
        practise(student, concept, [0] * 12 if concept == "ratios" else [1, 0, 1, 1, 1])
    assert student.predict(QUESTIONS_OF["ratios"]).max() < 0.55
    assert all("ratios" in set(student.recommend(count).concept_id) for count in (2, 10))


def test_a_reason_rounds_mastery_down_as_the_report_does(tracer):
    concept = next(iter(QUESTIONS_OF.keys()))
    for count in range(1, 6):
        student = practise(tracer.student(), concept, [True] * count)
        shown = int(100 * student.mastery([concept]).iloc[0])
        assert f"({shown}%)" in student.recommend(1, concept=concept).reason[0]


def test_a_question_that_was_missed_comes_before_one_that_was_solved(tracer):
    student, ratios = practise(tracer.student(), "ratios", [1, 0] * 4, START), QUESTIONS_OF["ratios"]
    assert student.recommend(1, among=ratios[:8], timestamp=START + DAY).question_id[0] in ratios[1:8:2]


def test_a_seed_varies_the_first_question_among_good_ones(tracer):
    first = pd.concat([tracer.student().recommend(1, seed=f"pupil {n}") for n in range(20)])
    assert first.question_id.nunique() > 5 and ((first.probability - 0.7).abs() < SUITABLE + 0.02).all()
    assert tracer.student().recommend(1, seed="pupil 0").question_id[0] == first.question_id.iloc[0]


@pytest.mark.parametrize("timed", [True, False])
def test_review_puts_missed_questions_first_and_then_the_oldest(tracer, timed):
    student, cards = tracer.student(), LOG.question_id.unique()[:30]
    assert student.recommend(goal="review").empty
    missed = cards[25:] if timed else cards[5:10]
    for minute, card in enumerate(cards):
        student.observe(card, card not in missed, timestamp=START + minute * 60_000 if timed else None)
    table = student.recommend(6, goal="review", timestamp=START + 7 * DAY if timed else None)
    assert table.question_id.tolist() == [*missed, cards[0]]
    assert table.reason[0].startswith("missed 7 days ago" if timed else "missed 24 answers ago")
    assert not student.recommend(goal="review", exclude_seen=True).seen.any()
    assert cards[-1] not in set(student.recommend(goal="review").question_id)


def test_an_answer_with_no_time_is_reviewed_as_no_newer_than_the_next(tracer):
    student, cards = tracer.student(), LOG.question_id.unique()[:4]
    for card, timestamp in zip(cards, [START, None, START + 7 * DAY, START + 28 * DAY], strict=True):
        student.observe(card, True, timestamp=timestamp)
    table = student.recommend(3, goal="review").set_index("question_id")
    assert table.reason[cards[1]].startswith("right 21 days ago")


def test_a_placement_test_spreads_over_concepts_and_follows_the_student(tracer):
    asked = {}
    for correct in (False, True):
        student, asked[correct] = tracer.student(), []
        for _ in range(8):
            asked[correct].append(student.recommend(1, goal="assess").question_id[0])
            student.observe(asked[correct][-1], correct)
        assert len(set(asked[correct])) == 8 and (student.mastery_table().answers > 0).sum() >= 3
        assert student.ability().low > 0 if correct else student.ability().high < 0
    rate = LOG.groupby("question_id").correct.mean()
    assert rate[asked[True]].mean() < rate[asked[False]].mean() - 0.2
    assert tracer.student().recommend(6, goal="assess").concept_id.nunique() >= 5


def test_listings_add_change_and_retire_questions_and_name_their_course(tracer):
    before = tracer.fitted.catalogue
    same = before.with_listings({"q1": Listing(course="maths"), "q2": Listing((), "maths", retired=True)})
    assert same.vocabulary is before.vocabulary
    catalogue = same.with_listings({"n1": Listing(("juggling",), "circus"), "q3": Listing(("ratios",))})
    assert before.with_listings(catalogue.listings()).listings() == catalogue.listings()
    assert catalogue.listings()["q3"] == Listing(("ratios",))
    student = tracer._adopt_catalogue(catalogue).student()
    assert offered(student, course="maths") == {"q1"}
    assert offered(student, course=["maths", "circus"]) == {"q1", "n1"}
    tracer.add_questions(NEW.assign(course=["maths", None]))
    assert offered(student, course="maths") == {"q1", "n1"}
    with pytest.raises(ArgumentError, match="Did you mean 'maths'"):
        student.recommend(course="math")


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
