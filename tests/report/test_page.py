import re
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import goodfast
from goodfast import KnowledgeTracer
from goodfast.errors import ArgumentError, DataError, NotFittedError, OutputError
from goodfast.report import plots
from goodfast.report.baseline import question_baseline
from goodfast.report.findings import examine
from goodfast.report.over_time import CONCEPTS_SHOWN, MOMENTS
from goodfast.report.page import write_report
from goodfast.report.style import image

LOG = goodfast.simulate(50, 20, 20, 4)
NAMES = ["<script>alert(1)</script>", r"$\frac{$", "分数 كسور", '"><img src=x> {{ 7*7 }}']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fitted(log, backbone="best_lr", plugin=None):
    return KnowledgeTracer(backbone, plugin, epochs=2, sampling_steps=2, progress=False).fit(log)


@pytest.fixture(scope="module")
def tracer():
    return fitted(LOG)


@pytest.fixture
def report(tmp_path):
    def write(tracer, log, **options):
        findings = write_report(tracer, log, tmp_path / "report.html", **options)
        return findings, Page(tmp_path / "report.html")

    return write


def test_the_page_shows_what_evaluate_measures(report):
    tracer = fitted(LOG, "qdkt", "good")
    findings, page = report(tracer, LOG)
    scores = tracer.evaluate(LOG)
    assert findings.metrics == {name: scores[name] for name in findings.metrics}
    assert f"{scores['auc']:.3f}" in page.text and "2 sampling steps" in page.text
    assert f"Left out: {scores['left_out']:,} answers" in page.text
    for plot in (plots.training_curves, plots.calibration, plots.accuracy_by_history):
        assert plot(findings).axes[0].lines
    table = findings.by_history
    assert table.answers.iloc[0] == findings.scored_students == 5
    assert np.average(table.model, weights=table.answers) == pytest.approx(scores["acc"])


def test_scoring_trained_answers_is_said_plainly(tracer, report):
    findings, page = report(tracer, LOG, include_trained=True)
    assert findings.metrics["answers"] + findings.repeats == len(LOG)
    assert (
        f"trained on {findings.metrics['answers'] - tracer.evaluate(LOG)['answers']:,} of these" in page.text
    )
    assert findings.repeats and f"set apart from the scores: {findings.repeats:,}" in page.text
    read = tracer.read(LOG)
    trained = LOG[LOG.user_id.isin(read.students[tracer.fitted.record.find(read.students) >= 0])]
    assert "trained on all of these" in report(tracer, trained)[1].text


def test_the_baseline_never_sees_the_answer_it_predicts():
    log, student = goodfast.read_log(LOG), LOG.user_id == "s7"
    flipped = goodfast.read_log(LOG.assign(correct=LOG.correct.mask(student, 1 - LOG.correct)))
    theirs = log.student == log.students.get_loc("s7")
    for scored in (theirs, np.ones(len(log), bool)):
        before, after = (question_baseline(each, scored)[0] for each in (log, flipped))
        np.testing.assert_array_equal(before[theirs[scored]], after[theirs[scored]])
        assert np.ptp(before) > 0.2


def test_the_hardest_have_their_true_rates_and_one_miss_is_not_enough(tracer):
    once = pd.DataFrame({"user_id": ["x"], "question_id": "rare", "concept_id": "ratios", "correct": 0})
    log = pd.concat([LOG.drop(columns=["timestamp", "elapsed_ms"]), once])
    log = log.assign(concept_id=log.concept_id.replace("ratios", "ratios;reading"))
    findings = examine(tracer, log, students=[])
    read = tracer.read(log)
    log = log[read.scored[read.answer_of_row]]
    pairs = log.assign(concept_id=log.concept_id.str.split(";")).explode("concept_id")
    assert (
        findings.hardest_concepts.correct_rate.to_dict()
        == pairs.groupby("concept_id").correct.mean().to_dict()
    )
    assert findings.hardest_questions.index[0] == log[:-1].groupby("question_id").correct.mean().idxmin()
    assert "rare" not in findings.hardest_questions.index


def test_chosen_students_get_their_own_mastery(tracer):
    (mastery,) = examine(tracer, LOG, students="s3").mastery
    now = tracer.student(LOG[LOG.user_id == "s3"]).mastery()
    np.testing.assert_allclose(mastery.table.iloc[:, -1], now[mastery.table.index], atol=1e-6)
    with pytest.raises(ArgumentError, match="Unknown student 'nobody'"):
        examine(tracer, LOG, students=["s3", "nobody"])


def test_names_stay_text_on_the_page_and_in_the_plots(report):
    log = LOG.assign(
        concept_id=LOG.concept_id.map(dict(zip(LOG.concept_id.unique(), NAMES, strict=True))),
        question_id=NAMES[0] + LOG.question_id,
        user_id=LOG.user_id.replace({f"s{i + 1}": name for i, name in enumerate(NAMES)}),
    )
    findings, page = report(fitted(log), log, students=NAMES)
    assert all(page.text.count(name) >= 2 for name in NAMES)
    assert "script" not in page.tags and not page.links
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        figures = [plots.hardest_concepts(findings), plots.hardest_questions(findings)]
        for figure in [*figures, *map(plots.mastery_heat_map, findings.mastery[1:3])]:
            assert image(figure, "png").startswith(b"\x89PNG")
    assert NAMES[1] in [label.get_text() for label in figures[0].axes[0].get_yticklabels()]


def test_one_answer_of_an_unknown_question(tracer, report):
    log = pd.DataFrame({"user_id": ["a", "b"], "question_id": "new", "correct": [1, None]})
    _, page = report(tracer, log, students=["a", "b"])
    assert "there is no AUC" in page.text and "no concept" in page.text
    assert not re.search(r"\bnan\b", page.text)


@pytest.mark.parametrize("missing", ["concept", "question"])
def test_a_log_without(missing, report):
    log = LOG.drop(columns=f"{missing}_id")
    findings, page = report(fitted(log), log)
    assert f"This log names no {missing}s." in page.text
    assert len(findings.mastery) == 3 and not findings.mastery[0].table.empty


def test_many_concepts_and_long_histories_keep_the_page_small(report, tmp_path):
    log = goodfast.simulate(4, 4000, 3000, 3000)
    findings, _ = report(fitted(log), log)
    assert findings.mastery[0].table.shape == (CONCEPTS_SHOWN, MOMENTS)
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_refusals_write_nothing(tracer, tmp_path):
    csv, model = tmp_path / "log.csv", tmp_path / "model"
    LOG.to_csv(csv, index=False)
    tracer.save(model)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for out in (csv, model / "model.json"):
        with pytest.raises(OutputError, match="would change the input"):
            write_report(tracer, csv, out, inputs=[model])
    with pytest.raises(DataError, match="no answered rows"):
        write_report(tracer, LOG.assign(correct=np.nan), tmp_path / "r.html")
    with pytest.raises(NotFittedError):
        write_report(KnowledgeTracer(), LOG, tmp_path / "r.html")
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
