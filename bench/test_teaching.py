"""Mastery, recommendations and question analysis: how good they are, and how long they take.

Run with `-s` to see the accuracy figures. The comparisons with pyBKT and with py-fsrs (`pip install fsrs`)
are skipped unless those are installed.
pyBKT 1.4.3 fails to import beside a recent scikit-learn, and works with 1.5.2. Its wheel is pure Python, so
build its C++ instead: `pip install --no-binary pyBKT --no-build-isolation pyBKT`.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import goodfast
from bench import flashcards, tutoring
from goodfast.data.answers import Answers
from goodfast.data.vocabulary import Vocabulary
from goodfast.report.findings import examine
from goodfast.teaching.fit import fit_mastery
from goodfast.teaching.mastery import lost_log_odds
from goodfast.teaching.questions import question_analysis
from goodfast.teaching.tracks import Tracks
from tests.teaching.classes import WRONG_KEY, simulated_class


def split(path):
    """The training students and the test students, who are every fifth in the file."""
    table = pd.read_csv(path, dtype={"concept_id": str})
    if "assist2009" in path.name:  # these are copies of other students
        table = table[~table.user_id.between(96210, 96299)]
    held = table.user_id.isin(table.user_id.unique()[::5])
    return table[~held], table[held]


@pytest.fixture(scope="module")
def assist09(real_data):
    return split(real_data / "logs/assist2009.csv.gz")


def mastery_auc(train, test, **reading):
    """The AUC of the mastery shown just before each answer's step, averaged over the answer's concepts."""
    train, test = goodfast.read_log(train, **reading), goodfast.read_log(test, **reading)
    vocabulary = Vocabulary.of(train).learn(train)
    model = fit_mastery(train, vocabulary)
    tracks = Tracks.of(Answers.of(test, vocabulary, False), model)
    before = np.empty(len(tracks.row))
    tracks.standings(model, before)
    faded = expit(logit(before) - lost_log_odds(tracks.unrecalled()[0], model.pace))
    return roc_auc_score(test.correct[test.scored], pd.Series(faded).groupby(tracks.row).mean()[test.scored])


@pytest.mark.parametrize("name", ["assist2009", "dbe_kt22"])
def test_mastery_predicts_the_next_answer(real_data, name):
    parts = split(real_data / f"logs/{name}.csv.gz")
    joined = [
        part.assign(concept_id="c" + part.concept_id.str.replace("[;_]", "c", regex=True)) for part in parts
    ]
    auc = mastery_auc(*parts)
    print(f"\n{name}: AUC {auc:.4f}; with each combination of concepts as one, {mastery_auc(*joined):.4f}")
    assert auc >= 0.71


def test_classes_whose_skills_are_known():
    tables, flags, keys = [], [], []
    for seed in range(100, 140):
        log, truth = simulated_class(seed, wrong_key=True)
        tracer = goodfast.KnowledgeTracer("pfa", progress=False).fit(log)
        shares = log.groupby(["user_id", "concept_id"]).correct.mean().reset_index()
        tables.append(tracer.class_mastery(log).merge(truth).merge(shares))
        findings = examine(tracer, log)
        suspects = set(findings.questions.question_id[findings.questions.suspect])
        keys.append((WRONG_KEY in suspects, len(suspects - {WRONG_KEY})))
        skill = logit(truth.pivot(index="user_id", columns="concept_id", values="truth"))
        skill -= skill.mean()
        level, flagged = skill.mean(axis=1), findings.overview.struggling.index
        weak, gap = level.rank() <= len(level) / 3, skill.sub(level, axis=0).min(axis=1) < -1
        flags.append(
            (len(flagged), weak[flagged].sum(), (weak | gap)[flagged].sum(), level.idxmax() in flagged)
        )
    table, (found, alarms), flags = pd.concat(tables), np.mean(keys, 0), np.mean(flags, 0)
    closeness, width = table[["mastery", "correct"]].corrwith(table.truth), (table.high - table.low).median()
    held = table.truth.between(table.low, table.high).mean()
    print(f"\ncorrelation {closeness.mastery:.3f}, against {closeness.correct:.3f} for the percentage")
    print(f"the interval is {100 * width:.1f} points wide, and holds {held:.1%} of the time")
    print(f"the wrong key is found in {found:.0%} of classes, with {alarms:.2f} false alarms in each")
    print(
        "flagged {:.1f}: {:.1f} in the weakest third, {:.1f} there or with a gap, the best {:.2f}".format(
            *flags
        )
    )
    assert closeness.mastery > closeness.correct and held >= 0.88 and found >= 0.5 and alarms < 1


@pytest.mark.parametrize("law", flashcards.LAWS)
def test_reviews_against_fsrs(law):
    pytest.importorskip("fsrs")
    tracer, learners = goodfast.KnowledgeTracer.pretrained(), range(100, 110)

    def mean(scheduler):
        return np.mean([flashcards.follow(flashcards.LAWS[law], scheduler(), n) for n in learners], 0)

    reviews, kept = mean(lambda: flashcards.Goodfast(tracer, 0.9))
    theirs = np.array([mean(partial(flashcards.Fsrs, r)) for r in (0.8, 0.86, 0.9, 0.93, 0.96)])
    needed = np.exp(np.interp(kept, theirs[:, 1], np.log(theirs[:, 0])))
    print(f"\n{law}: {reviews:.1f} reviews a card keep {kept:.1%}; py-fsrs needs {needed:.1f} for that")
    print(f"  at a retention of 0.9, its {theirs[2, 0]:.1f} reviews keep {theirs[2, 1]:.1%}")
    assert reviews <= needed


def test_placement():
    """Abilities and difficulties both have a standard deviation of 1.2, and there are 10 concepts."""
    rng = np.random.default_rng(1)
    difficulty, questions = rng.normal(0, 1.2, 120), np.arange(120)
    rows = [
        (student, question, f"c{question % 10}", rng.random() < expit(ability - difficulty[question]))
        for student, ability in enumerate(rng.normal(0, 1.2, 200))
        for question in rng.choice(questions, 40, replace=False)
    ]
    log = pd.DataFrame(rows, columns=["user_id", "question_id", "concept_id", "correct"])
    tracer, truths = goodfast.KnowledgeTracer("pfa", progress=False).fit(log), rng.normal(0, 1.2, 500)

    def sit(number, length, adaptive):
        student, order, abilities = tracer.student(), rng.permutation(questions), []
        for question in order[:length]:
            if adaptive:
                question = int(student.recommend(1, goal="assess", seed=number).question_id[0])
            student.observe(question, rng.random() < expit(truths[number] - difficulty[question]))
            abilities.append(student.ability()[:3])
        return abilities

    assessed, drawn = (
        np.array([sit(n, *way) for n in range(len(truths))]) for way in ((20, True), (40, False))
    )
    error, at_random = (np.sqrt(((each[..., 0].T - truths) ** 2).mean(1)) for each in (assessed, drawn))
    for length in (10, 15, 20):
        needed = 1 + np.interp(-error[length - 1], -np.minimum.accumulate(at_random), np.arange(40))
        print(
            f"\n{length} questions give an error of {error[length - 1]:.3f}; random ones need {needed:.1f}",
            end="",
        )
        assert length < needed
    print(
        f"\nthe interval holds {((assessed[:, -1, 1] < truths) & (truths < assessed[:, -1, 2])).mean():.1%}"
    )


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
    for rival in ("random", "nearest target"):
        lead = gain["default"] - gain[rival]
        print(f"  lead over {rival}: {lead.mean():+.1f} ± {2.02 * lead.std(ddof=1) / len(lead) ** 0.5:.1f}")
    assert gain["default"].mean() > max(gain["random"].mean(), gain["nearest target"].mean())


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
