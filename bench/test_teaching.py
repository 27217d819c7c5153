"""Mastery, recommendations and question analysis: how good they are, and how long they take.

Run with `-s` to see the accuracy figures. The comparison with pyBKT is skipped unless that is installed.
pyBKT 1.4.3 fails to import beside a recent scikit-learn, and works with 1.5.2. Its wheel is pure Python, so
build its C++ instead: `pip install --no-binary pyBKT --no-build-isolation pyBKT`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import goodfast
from bench import tutoring
from goodfast.data.answers import Answers
from goodfast.data.vocabulary import Vocabulary
from goodfast.teaching.fit import fit_mastery
from goodfast.teaching.practice import Practice
from goodfast.teaching.questions import question_analysis


@pytest.fixture(scope="module")
def assist09(real_data):
    """The training students and the test students, who are every fifth in the file."""
    table = pd.read_csv(real_data / "logs/assist2009.csv.gz", dtype={"concept_id": str})
    held = table.user_id.isin(table.user_id.unique()[::5])
    return table[~held], table[held]


def mastery_auc(train, test):
    """The AUC of mastery just before each answer, averaged over the answer's concepts."""
    train, test = goodfast.read_log(train), goodfast.read_log(test)
    vocabulary = Vocabulary.of(train).learn(train)
    model = fit_mastery(train, vocabulary)
    practice = Practice.of(Answers.of(test, vocabulary, False), model)
    before = pd.Series(expit(practice.follow(model)[0])).groupby(practice.row).mean()
    return roc_auc_score(test.correct, before)


def test_mastery_predicts_the_next_answer(assist09):
    auc = mastery_auc(*assist09)
    print(f"\nmastery: AUC {auc:.4f}")
    assert auc >= 0.71


@pytest.mark.parametrize("forgets", [False, True])
def test_mastery_against_pybkt(assist09, forgets):
    models = pytest.importorskip("pyBKT.models")

    def by_skill(table):
        rows = table.assign(order_id=np.arange(len(table)), skill_name=table.concept_id.str.split("_"))
        return rows.explode("skill_name", ignore_index=True)[["user_id", "order_id", "skill_name", "correct"]]

    train, test = map(by_skill, assist09)
    model = models.Model(seed=0, parallel=False)
    model.fit(data=train, forgets=forgets)
    answers = model.predict(data=test).groupby("order_id")[["correct", "correct_predictions"]].mean()
    # pyBKT gives NaN for a skill on which its fit broke down. Those answers get the mean.
    auc = roc_auc_score(answers.correct, answers.correct_predictions.fillna(train.correct.mean()))
    print(f"\npyBKT, forgets={forgets}: AUC {auc:.4f}; {answers.correct_predictions.isna().sum()} NaN")
    assert mastery_auc(*assist09) >= auc


@pytest.mark.parametrize("school", ["steady practice", "all or none"])
def test_the_interval_covers_the_true_mastery(school):
    laws = tutoring.SCHOOLS[school]
    tracer = goodfast.KnowledgeTracer("pfa", progress=False).fit(tutoring.random_practice(laws, 200, 100))
    rng, covered = np.random.default_rng(0), []
    for number in range(200):
        pupil, student = tutoring.Pupil(laws, number), tracer.student()
        for question in rng.integers(tutoring.QUESTIONS, size=10 + number):
            student.observe(tutoring.QUESTION_IDS[question], pupil.answer(question))
        truth = pd.Series(pupil.chances()).groupby(tutoring.CONCEPT_OF).mean().add_prefix("c")
        table = student.mastery_table().query("answers > 0")
        covered += truth[table.index].between(table.low, table.high).tolist()
    print(f"\n{school}: the interval holds the truth in {np.mean(covered):.1%} of {len(covered):,} cases")
    assert np.mean(covered) >= 0.88


@pytest.mark.parametrize("school", tutoring.SCHOOLS)
def test_tutoring(school):
    laws = tutoring.SCHOOLS[school]
    tracer = goodfast.KnowledgeTracer(progress=False).fit(tutoring.random_practice(laws, 150, 100))
    gain = {name: tutoring.teach(tracer, laws, p, range(40), 100) for name, p in tutoring.POLICIES.items()}
    print(f"\n{school}: " + ", ".join(f"{name} {points.mean():.1f}" for name, points in gain.items()))
    for rival in ("random", "0.1.0"):
        lead = gain["default"] - gain[rival]
        print(f"  lead over {rival}: {lead.mean():+.1f} ± {2.02 * lead.std(ddof=1) / len(lead) ** 0.5:.1f}")
    assert gain["default"].mean() > max(gain["random"].mean(), gain["0.1.0"].mean())


def test_suspect_questions(real_data):
    for name in ("assist2009", "ednet_5k", "dbe_kt22", "spanish_subset", "ecpe", "cloze_statistics"):
        log = goodfast.read_log(real_data / f"logs/{name}.csv.gz")
        print(f"\n{name}: {question_analysis(log).suspect.sum()} suspect of {len(log.questions):,}", end="")
    found = []
    for seed in range(100):
        keys = np.random.default_rng(seed).choice(len(log.questions), 6, replace=False)
        suspect = question_analysis(replace(log, correct=log.correct ^ np.isin(log.question, keys))).suspect
        found.append((suspect[keys].sum(), suspect.drop(keys).sum()))
    hits, alarms = np.array(found).T
    print(f"\nOf six flipped cloze keys, 100 times: {hits.mean():.2f} found, {hits.min()} at worst, ", end="")
    print(f"five or more {(hits >= 5).sum()} times, with {alarms.sum()} false alarms in all")
    assert hits.mean() >= 5


def test_fitting_mastery(measure, assist09):
    log = goodfast.read_log(pd.concat(assist09))
    vocabulary = Vocabulary.of(log).learn(log)
    measure(
        lambda: fit_mastery(log, vocabulary), group="Mastery: ASSIST09", contender="fit", answers=len(log)
    )


@pytest.fixture(scope="module")
def million():
    table = goodfast.simulate(10_000, 100, 2000, 50)
    return goodfast.KnowledgeTracer("pfa", progress=False).fit(table[:50_000]), table


@pytest.mark.parametrize("feature", ["class_mastery", "question_analysis"])
def test_a_million_answers(measure, million, feature):
    tracer, table = million

    def check(result):
        assert result["answers"].sum() == len(table)

    group = "A million answers, from a DataFrame"
    measure(
        lambda: getattr(tracer, feature)(table),
        group=group,
        contender=feature,
        answers=len(table),
        check=check,
    )
