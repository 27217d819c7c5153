"""The teacher's part of the report, on classes whose weaknesses are known."""

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate, write_report
from goodfast.report.findings import examine
from goodfast.report.page import report_html
from goodfast.report.plan import _grouped
from tests.teaching.classes import simulated_class

# Each student's marks on each concept.
MARKS = {
    "Ana": {"sums": "11111", "ratios": "11111"},
    "Ben": {"sums": "11111", "ratios": "00000"},
    "Cai": {"sums": "00000", "ratios": "00000"},
    "Dee": {"sums": "11111"},
}
CLASS = pd.DataFrame(
    [
        (student, f"{concept} {number}", concept, int(mark))
        for student, concepts in MARKS.items()
        for concept, marks in concepts.items()
        for number, mark in enumerate(marks)
    ],
    columns=["user_id", "question_id", "concept_id", "correct"],
)


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer("pfa", progress=False).fit(CLASS)


def test_the_weakest_students_and_concepts_come_first(tracer):
    overview = examine(tracer, CLASS).overview
    assert overview.heat_map.columns.tolist() == ["ratios", "sums"]
    assert overview.heat_map.index[:2].tolist() == ["Cai", "Ben"]
    assert overview.heat_map.isna().stack().loc[lambda blank: blank].index.tolist() == [("Dee", "ratios")]


def test_a_problem_of_the_class_is_told_from_a_students_own(tracer):
    findings = examine(tracer, CLASS)
    assert [(lesson.concept, lesson.students) for lesson in findings.plan.whole_class] == [
        ("ratios", ["Cai", "Ben"])
    ]
    assert findings.overview.struggling.loc["Cai"].behind and "Ana" not in findings.overview.struggling.index
    assert [name for name, _ in findings.overview.struggling.weakest["Cai"]] == ["sums"]


@pytest.mark.parametrize("seed", range(3))
def test_the_plan_for_a_term_of_quizzes(seed):
    log, truth = simulated_class(seed, wrong_key=True)
    findings = examine(KnowledgeTracer("pfa", progress=False).fit(log), log)
    plan, truth = findings.plan, truth.set_index(["user_id", "concept_id"]).truth
    assert plan.whole_class[0].concept == truth.groupby("concept_id").mean().idxmin()
    concept_of = log.groupby("question_id").concept_id.first()
    for lesson in plan.whole_class + plan.groups:
        assert set(concept_of[lesson.questions]) == {lesson.concept}
        assert not findings.questions.set_index("question_id").suspect[lesson.questions].any()
    members = [(student, group.concept) for group in plan.groups for student in group.students]
    assert len(dict(members)) == len(members) > 3 and truth[members].mean() < 0.5

    rank, flagged = truth.groupby("user_id").mean().rank(), findings.overview.struggling
    assert 3 <= len(flagged) <= 12 and (rank[flagged.index] <= 9).mean() > 0.5
    assert (rank[flagged.index[flagged.behind]] <= 14).all()
    assert findings.mastery[0].dated and findings.mastery[0].moments[-1] in ("2 Nov", "9 Nov")


def test_each_student_joins_the_group_for_their_weakest_concept_that_has_one():
    rows = [
        "a sums",
        "b ratios",
        "c angles",
        "a ratios",
        "d sums",
        "c ratios",
        "e surds",
        "b sums",
        "d angles",
    ]
    struggles = pd.DataFrame(map(str.split, rows), columns=["user_id", "concept_id"])
    groups = {concept: members.user_id.tolist() for concept, members in _grouped(struggles)}
    assert groups == {"sums": ["a", "d"], "ratios": ["b", "c"]}


def test_thin_evidence_is_shown(tracer):
    log = pd.concat(
        [CLASS, CLASS[:1].assign(user_id="Eve"), CLASS[:1].assign(question_id="new", concept_id="rare")]
    )
    overview = examine(tracer, log).overview
    assert overview.thin.loc["Eve", "sums"] and not overview.thin.loc["Ana", "sums"]
    assert overview.few_answers.to_dict() == {"Eve": 1} and "rare" in overview.thin_concepts


def test_the_page_opens_with_the_plan_and_folds_the_model_away(tracer, tmp_path):
    write_report(tracer, CLASS, tmp_path / "report.html", title="9 <B>")
    page = (tmp_path / "report.html").read_text("utf-8")
    headings = [
        "9 &lt;B&gt;",
        "What to do next",
        "Mastery by concept",
        "Suspect questions",
        "<details>",
        "AUC",
    ]
    assert sorted(headings, key=page.index) == headings
    assert 'title="not attempted"' in page and "Can the chances be trusted" not in page
    assert report_html(tracer.fitted, tracer.read(CLASS), title="9 <B>") == page


def test_a_large_class_is_shown_in_tenths_with_its_suspect_question(tracer, tmp_path):
    log = simulate(200, 30, 10, 3)
    log["correct"] = np.where(log.question_id == "q4", 1 - log.correct, log.correct)
    findings = write_report(tracer, log, tmp_path / "report.html")
    tenths = findings.overview.heat_map.mean(axis=1)
    assert len(tenths) == 10 and tenths.is_monotonic_increasing
    suspects = (tmp_path / "report.html").read_text("utf-8").split("Suspect questions")[1].split("Hardest")[0]
    assert suspects.count("<bdi>") == 1 and "<bdi>q4</bdi>" in suspects


def test_a_table_of_questions_gives_a_gradebook_its_concepts():
    topics, gradebook = (
        CLASS[["question_id", "concept_id"]].drop_duplicates(),
        CLASS.drop(columns="concept_id"),
    )
    findings = examine(KnowledgeTracer("pfa", questions=topics, progress=False).fit(gradebook), gradebook)
    assert findings.hardest_concepts.correct_rate.to_dict() == {"ratios": 1 / 3, "sums": 3 / 4}
    assert findings.overview.heat_map.columns.tolist() == ["ratios", "sums"]
