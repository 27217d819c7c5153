"""The teacher's part of the report, on classes whose weaknesses are known."""

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate, write_report
from goodfast.report.findings import examine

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
    weakest = {student: [name for name, _ in pairs] for student, pairs in overview.struggling.weakest.items()}
    assert weakest == {"Cai": ["ratios", "sums"], "Ben": ["ratios"]}


def test_the_page_opens_with_the_class_and_plots_no_noise(tracer, tmp_path):
    write_report(tracer, CLASS, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    headings = ["Mastery by concept", "Students who are struggling", "Suspect questions", "About the model"]
    assert sorted(headings, key=page.index) == headings
    assert 'title="not attempted"' in page and "<img" not in page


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
