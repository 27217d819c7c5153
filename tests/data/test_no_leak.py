"""However a log is stored, no scored row can see its own mark."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.errors import DataError
from tests.io.layouts import CHOICES, Layout


def read(table, reader=read_log):
    """The log as it is read by default or, if the reading stops, with the option that it names."""
    try:
        return reader(table)
    except DataError as error:
        assert "--repeats copies" in str(error)
        return reader(table, repeats="copies")


def copier_auc(log):
    """The AUC of a model that repeats most of the student's earlier marks on the question."""
    marks = pd.Series(2 * log.correct - 1).groupby([log.student, log.question]).cumsum()
    guess, right = np.sign(marks - (2 * log.correct - 1))[log.scored].rank(), log.correct[log.scored] == 1
    return (guess[right].mean() - (right.sum() + 1) / 2) / (~right).sum()


@pytest.mark.parametrize(("visit", "copies"), list(product(CHOICES["visit"], CHOICES["copies"])))
def test_copying_earlier_coin_flips_scores_a_half_in_every_layout(visit, copies):
    times = "none", "seconds", "minutes as numbers"
    for rest in product(times, CHOICES["ids"], CHOICES["sorted_by"]):
        layout = Layout(visit, copies, *rest)
        assert copier_auc(read(layout.table(0))) == pytest.approx(0.5, abs=0.02), layout


def sent_again(**changes):
    """Coin flips, of which three in ten are logged a second time with these changes."""
    table = Layout(times="seconds").table(0, students=200).assign(elapsed_ms=5000)
    copies = table.sample(frac=0.3, random_state=0).assign(**changes)
    return pd.concat([table, copies]).sort_index(kind="stable")


LEAKED = {
    "stamped 200 ms later": sent_again(timestamp=lambda rows: rows["timestamp"] + 0.2),
    "with another duration": sent_again(elapsed_ms=5007),
    "with no concept": sent_again(concept_id=np.nan),
    "a row for each concept, sorted by concept": Layout(copies="for each concept", sorted_by="concept").table(
        0, students=200
    ),
}


def trained_auc(table, **reading):
    is_test = pd.factorize(table["user_id"])[0] % 2 == 0
    tracer = KnowledgeTracer(epochs=3, members=1, device="cpu", progress=False)
    return tracer.fit(table[~is_test], **reading).evaluate(table[is_test])["auc"]


@pytest.mark.parametrize("name", LEAKED)
def test_a_model_trained_on_coin_flips_scores_a_half(name):
    assert trained_auc(LEAKED[name]) == pytest.approx(0.5, abs=0.04)


def test_both_checks_find_the_leak_when_repeats_are_scored():
    table = LEAKED["stamped 200 ms later"]
    assert copier_auc(read_log(table, repeats="answers")) > 0.65
    assert trained_auc(table, repeats="answers") > 0.6


@pytest.fixture(scope="module")
def tracer():
    log = simulate(40, 15, questions=60)
    log["question_id"] = log["question_id"].str.removeprefix("q")
    return KnowledgeTracer(epochs=1, device="cpu", progress=False).fit(log)


@pytest.mark.parametrize("seed", range(40))
def test_flipping_an_answer_changes_no_grouping_and_no_scored_prediction_up_to_its_own(tracer, seed):
    rng = np.random.default_rng(seed)
    layout = Layout.draw(rng)
    table = layout.table(seed, students=60, visits=8)
    own = table.index == rng.choice(table.index)
    log, other = read(table, tracer.read), read(table.assign(correct=table["correct"] ^ own), tracer.read)
    assert log.answer_of_row.tolist() == other.answer_of_row.tolist(), layout
    assert np.array_equal(log.bundle, other.bundle) and np.array_equal(log.repeat, other.repeat), layout

    # Only a later answer of that student may change, and only if it is no part of the same bundle.
    place = log.answer_of_row
    step = np.arange(len(log)) if log.bundle is None else log.bundle
    first = place[own].min()
    later = (step[place] > step[first]) & (log.student[place] == log.student[first])
    change = np.abs(tracer.predict_proba(log) - tracer.predict_proba(other))
    assert change[~later | (own & log.scored[place])].max() < 1e-6, layout
    stands = log.correct[first] != other.correct[first]  # unless it was merged into an earlier row
    assert not (stands and later.any()) or change[later].max() > 1e-6, layout
