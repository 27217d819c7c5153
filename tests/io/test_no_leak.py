"""However a log is stored, no row's prediction can see its own mark."""

import numpy as np
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from tests.io.layouts import Layout

MINUTES = "minutes as text"
LEAKED = {
    "parts of a question": Layout("parts", times="seconds"),
    "parts of a question, no times": Layout("parts"),
    "retries within a minute": Layout("retries", times="minutes as datetimes"),
    "a row and an id for each concept": Layout(copies="for each concept", ids="for each row"),
    "sorted by concept": Layout(copies="for each concept", times=MINUTES, sorted_by="concept"),
    "sorted by concept, no times": Layout(copies="for each concept", sorted_by="concept"),
    "exported twice": Layout(copies="beside", times=MINUTES),
    "exported twice, no times": Layout(copies="beside"),
    "exported twice at the end, no times": Layout(copies="at the end"),
    "sent twice under two ids": Layout(copies="beside", times="seconds", ids="for each row"),
}


def coin_flip_auc(layout, **reading):
    tracer = KnowledgeTracer(epochs=3, device="cpu", progress=False).fit(layout.table(0), **reading)
    return tracer.evaluate(layout.table(1, students=300))["auc"]


@pytest.mark.parametrize("name", LEAKED)
def test_coin_flips_score_a_half(name):
    layout = LEAKED[name]
    table = layout.table(0)
    assert len(read_log(table)) == table.index.nunique()
    auc = coin_flip_auc(layout)
    print(f"\n{name}: AUC {auc:.3f}")
    assert auc == pytest.approx(0.5, abs=0.03)


def test_the_same_check_finds_the_leak_when_copies_are_kept():
    assert coin_flip_auc(LEAKED["a row and an id for each concept"], merge=False) > 0.6


@pytest.fixture(scope="module")
def tracer():
    log = simulate(40, 15, questions=60)
    log["question_id"] = log["question_id"].str.removeprefix("q")
    return KnowledgeTracer(epochs=1, device="cpu", progress=False).fit(log)


@pytest.mark.parametrize("seed", range(80))
def test_flipping_an_answer_changes_no_grouping_and_no_prediction_up_to_its_own(tracer, seed):
    rng = np.random.default_rng(seed)
    layout = Layout.draw(rng)
    table = layout.table(seed, students=30, visits=8)
    own = table.index == rng.choice(table.index)
    flipped = table.assign(correct=table["correct"] ^ own)

    reading = {"repeats": "together"} if layout.mixes_copies_with_repeats else {}
    log, other = tracer.read(table, **reading), tracer.read(flipped, **reading)
    assert log.answer_of_row.tolist() == other.answer_of_row.tolist(), layout
    assert np.array_equal(log.bundle, other.bundle), layout

    # The answer's copies count as its own, and so does everything that was given together with it.
    last = log.answer_of_row[own].max()
    if log.bundle is not None:
        last = np.flatnonzero(log.bundle == log.bundle[last]).max()
    later = (log.answer_of_row > last) & (log.student[log.answer_of_row] == log.student[last])
    change = np.abs(tracer.predict_proba(log) - tracer.predict_proba(other))
    assert change[~later].max() < 1e-6, layout
    assert not later.any() or change[later].max() > 1e-5, layout
