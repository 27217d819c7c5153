"""What every registered backbone and plug-in must do. A new model's file enrols it."""

from copy import deepcopy
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import goodfast
from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import Windows
from goodfast.data.laws import Laws
from goodfast.evaluation.workers import as_they_finish, can_fork
from goodfast.inference.bulk.predict import predict
from goodfast.models import registry
from goodfast.models.backbones.simplekt import SimpleKT
from goodfast.training.step import Step
from tests.models.harness import (
    WINDOW,
    BatchNormed,
    Case,
    ConstantDraws,
    as_on_a_gpu,
    no_host_reads,
    outputs,
    school,
    state_and_logit,
    untrained,
)

PLAIN = [Case(name) for name in registry.backbone_names()]
PLUGINS = [name for name in registry.plugin_names() if name != "none"]
VARIANTS = [
    Case("folibikt", options=(("version", "authors"),)),
    Case("sparsekt", options=(("sparsity", "threshold"),)),
    Case("dtransformer", options=(("blocks", 3),)),
]
EVERY = PLAIN + VARIANTS + [Case(c.backbone, name) for c in PLAIN if c.neural for name in PLUGINS]
TRAINED = PLAIN + [Case("simplekt", name) for name in PLUGINS]
WITH_BUFFERS = Case(BatchNormed)
QUESTION_MEANS = {"irt"}  # it is the per-question mean, and reads no history
CONCEPTS_ONLY = {"bkt", "dkt", "sakt", "pfa"}
SLOW_LEARNERS = {"saint_plus"}  # it must learn to find even the coming question by attention

every_model = pytest.mark.parametrize("case", [*EVERY, WITH_BUFFERS], ids=str)
# While it trains, batch normalisation mixes all the steps of a batch.
every_built_in_model = pytest.mark.parametrize("case", EVERY, ids=str)
every_network = pytest.mark.parametrize("case", [case for case in EVERY if case.neural], ids=str)
every_trained_model = pytest.mark.parametrize("case", [*TRAINED, WITH_BUFFERS], ids=str)
assert_close = partial(assert_allclose, rtol=1e-4, atol=1e-4, equal_nan=False)

LOG = school()
STEP = LOG.groupby("user_id").cumcount()
# For each step t, a copy of two students that a test changes from t on.
COPIES = pd.concat(
    LOG.assign(user_id=LOG.user_id + f" at {t}", step=STEP, t=t)[LOG.user_id.isin(["s1", "s2"]) & (STEP < 14)]
    for t in range(14)
).reset_index(drop=True)
FROM_T, UP_TO_T = (COPIES.step >= COPIES.t).to_numpy(), (COPIES.step <= COPIES.t).to_numpy()
COPIES = COPIES[LOG.columns]
FLIPPED = COPIES.assign(correct=COPIES.correct ^ FROM_T)
# Answer t takes a day longer, which is no break, and is followed by a day's break.
DELAYED = COPIES.assign(
    timestamp=COPIES.timestamp + 10**8 * FROM_T + 2 * 10**8 * ~UP_TO_T,
    elapsed_ms=COPIES.elapsed_ms + 10**8 * FROM_T,
)


@cache
def random_model(case):
    return untrained(case, LOG)[0]


def leak(tracer, changed, blind=UP_TO_T, **reading):
    """How far the change moves any state or logit that must not see it."""
    return abs(outputs(tracer, changed, **reading) - outputs(tracer, COPIES, **reading))[blind].max()


@every_built_in_model
@pytest.mark.parametrize("mode", ["mild", "sharp", "training"])
def test_no_prediction_sees_its_own_answer_or_times_or_later_ones(case, mode):
    tracer = untrained(case, LOG, sharpness={"mild": 1, "sharp": 30, "training": 3}[mode])[0]
    tracer.fitted.model.train(mode == "training")
    assert leak(tracer, DELAYED.assign(correct=FLIPPED.correct)) < 1e-6


@every_model
def test_a_timestamp_of_display_reaches_its_own_prediction_and_no_earlier_one(case):
    tracer = deepcopy(random_model(case))
    tracer.fitted_ = replace(tracer.fitted, timestamps_mark_start=True)
    assert leak(tracer, DELAYED, ~FROM_T, timestamps="start") < 1e-6


@every_model
def test_an_answer_moves_a_later_prediction(case):
    tracer = random_model(case)
    flipped = LOG.assign(correct=LOG.correct ^ (STEP == 2))
    moved = abs(outputs(tracer, flipped) - outputs(tracer, LOG))[STEP > 2, -1].max()
    assert moved == 0 if case.backbone in QUESTION_MEANS else moved > 1e-3


@every_model
def test_predictions_repeat_and_do_not_depend_on_other_students(case):
    tracer, alone = random_model(case), LOG.user_id == "s5"
    first = tracer.predict_proba(LOG)
    assert_array_equal(tracer.predict_proba(LOG), first)
    assert_close(outputs(tracer, LOG[alone]), outputs(tracer, LOG)[alone])


@every_model
@torch.no_grad()
def test_padding_changes_nothing(case):
    tracer, data = untrained(case, LOG)
    windows = np.arange(len(data.windows))
    history, rows, _ = data.assemble_exactly(windows)
    exact = state_and_logit(tracer.fitted.model, Batch(data.columns[rows], history))

    def padded():
        with_empty = torch.tensor([data.empty_window, *windows, data.empty_window])
        history, rows, _ = data.assemble(with_empty, len(exact) + 21, WINDOW + 3)
        return state_and_logit(tracer.fitted.model, Batch(data.columns[rows], history))[: len(exact)]

    assert_close(padded(), exact)
    with as_on_a_gpu():
        assert_close(padded(), exact)


@every_model
def test_cutting_a_log_short_moves_no_remaining_prediction(case):
    tracer, kept = random_model(case), LOG.user_id.str[1:].astype(int) > STEP
    assert_close(outputs(tracer, LOG[kept]), outputs(tracer, LOG)[kept])


@every_model
def test_unanswered_rows_are_predicted_and_change_nothing(case):
    tracer, skipped = random_model(case), (LOG.index % 3 == 0) | (LOG.user_id == "s2")
    with_gaps = outputs(tracer, LOG.assign(correct=LOG.correct.mask(skipped)))
    assert np.isfinite(with_gaps).all()
    assert_close(with_gaps[~skipped], outputs(tracer, LOG[~skipped]))
    # A student's last row is predicted from the same history, whether or not it has an answer.
    last = ~LOG.user_id.duplicated(keep="last")
    assert_close(outputs(tracer, LOG.assign(correct=LOG.correct.mask(last))), outputs(tracer, LOG))


@every_model
def test_unseen_ids_and_absent_times_are_predicted(case):
    new = LOG.assign(
        question_id=LOG.question_id.mask(STEP % 2 == 1, "new question"),
        concept_id=LOG.concept_id.mask(STEP % 4 == 1, "new concept"),
    ).drop(columns=["timestamp", "elapsed_ms"])
    tracer = random_model(case)
    probability = tracer.predict_proba(new)
    assert ((probability >= 0) & (probability <= 1)).all()
    assert_close(probability[STEP == 0], tracer.predict_proba(LOG)[STEP == 0])


@every_model
def test_a_live_student_equals_predict_proba_past_the_window(case):
    tracer, rows = random_model(case), LOG[LOG.user_id == "s1"]
    assert len(rows) > 2 * WINDOW
    expected, student = tracer.predict_proba(rows), tracer.student()
    for step, row in enumerate(rows.itertuples()):
        if step % 5 != 2:  # sometimes two answers are taken in at once
            asked = student.predict(["q2", row.question_id], timestamp=row.timestamp)
            assert abs(asked[1] - expected[step]) < 1e-4
        student.observe(row.question_id, row.correct, timestamp=row.timestamp, elapsed_ms=row.elapsed_ms)
    questions, newcomer = ["q1", "q3", "unseen"], tracer.student()
    alone = [student.predict(questions), newcomer.predict(questions)]
    assert_close(student.predict(questions), alone[0])
    assert_close(tracer.predict_class([student, newcomer], questions), alone)


# Bundles of 1 to 7 answers. Some cross the edge of a window, and one is longer than half a window.
BUNDLE = STEP.map(dict(enumerate(np.repeat(np.arange(9), [2, 1, 3, 1, 7, 1, 2, 3, 9]))))
BUNDLED = LOG.assign(bundle_id=BUNDLE)


@every_model
def test_an_answer_of_a_bundle_is_predicted_as_if_it_came_first(case):
    tracer, rows = random_model(case), BUNDLED[LOG.user_id == LOG.user_id[STEP.idxmax()]]
    # Before each bundle come its questions again, unanswered and on their own.
    asked = rows.assign(correct=None, timestamp=rows.timestamp.groupby(BUNDLE).transform("min") - 1)
    asked = asked.assign(elapsed_ms=None, bundle_id=None)
    both = outputs(tracer, pd.concat([asked, rows], ignore_index=True))
    assert_close(outputs(tracer, rows), both[: len(rows)])
    assert_close(both[len(rows) :], both[: len(rows)])

    student, live = tracer.student(), []
    for row in rows.itertuples():
        ids = {"timestamp": row.timestamp, "bundle_id": row.bundle_id}
        live.append(student.predict(row.question_id, **ids)[0])
        student.observe(row.question_id, row.correct, elapsed_ms=row.elapsed_ms, **ids)
    assert_close(live, tracer.predict_proba(rows))


@every_built_in_model
def test_answers_given_together_do_not_see_each_other_in_training(case):
    tracer = untrained(case, BUNDLED, sharpness=3)[0]
    model, changed = tracer.fitted.model.train(), (BUNDLE == 2) | (BUNDLE >= 4)

    def in_training(frame):
        log = tracer.read(frame)
        answers = tracer.fitted.encode(log)
        windows = Windows.for_training(answers, answers.answered, WINDOW)
        data = Dataset(answers, windows, model.dataset(answers, answers.answered).columns)
        torch.manual_seed(0)
        return predict(partial(state_and_logit, model), data).numpy()[log.answer_of_row]

    before = in_training(BUNDLED)
    for first in (2, 4):
        later = changed & (first <= BUNDLE)
        other = BUNDLED.assign(correct=LOG.correct ^ later, elapsed_ms=LOG.elapsed_ms + 200_000 * later)
        moved = abs(in_training(other) - before).max(1)
        assert moved[first >= BUNDLE].max() < 1e-6
        assert moved[first < BUNDLE].max() > 1e-3 or case.backbone in QUESTION_MEANS


@every_model
def test_a_saved_model_predicts_the_same(case, tmp_path):
    tracer = random_model(case)
    tracer.save(tmp_path)
    loaded = goodfast.KnowledgeTracer.load(tmp_path, backbone=case.backbone, device=tracer.device)
    assert_array_equal(loaded.predict_proba(LOG), tracer.predict_proba(LOG))


def steps_of(case, **settings):
    """A step, and the same step as a CUDA graph would hold it: with an empty window and padding."""
    tracer, data = untrained(case, LOG, **settings)
    eager, fixed = (
        Step(deepcopy(tracer.fitted.model), data, tracer.settings.recipe(), tracer.precision) for _ in "ab"
    )
    windows = np.arange(len(data.windows))
    arguments = torch.tensor([*windows, data.empty_window]), int(data.windows.length.sum()) + 13
    return eager, partial(eager, windows), fixed, partial(fixed.of_fixed_size, *arguments)


@every_network
def test_the_step_of_fixed_size_has_the_eager_loss_and_gradients(case):
    eager, run_eager, fixed, run_fixed = steps_of(case, dropout=False)
    with ConstantDraws(0.4):
        run_eager()
        with as_on_a_gpu():
            run_fixed()
    assert_close(fixed.loss, eager.loss)
    assert eager.loss > 0
    for (name, got), wanted in zip(fixed.model.named_parameters(), eager.model.parameters(), strict=True):
        gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in (got, wanted))
        assert_close(*gradients, rtol=1e-3, atol=1e-5, err_msg=name)


@every_network
def test_the_step_of_fixed_size_reads_nothing_on_the_host(case):
    *_, fixed, run_fixed = steps_of(case, precision="bfloat16")
    with as_on_a_gpu():
        run_fixed()  # as before a capture, when constants may be made
        with no_host_reads():
            run_fixed()
    assert all(p.grad.isfinite().all() for p in fixed.model.parameters() if p.grad is not None)


def fit(case, log, epochs):
    sizes = {"batch_size": 128} if case.backbone in SLOW_LEARNERS else {"window": 40, "batch_size": 32}
    return case.tracer(epochs=epochs, **({"learning_rate": 0.01, **sizes} if case.neural else {})).fit(log)


def pupils(case):
    """Students to train on, and others to test on. A model blind to questions gets one to a concept."""
    students = 800 if case.backbone in SLOW_LEARNERS else 400
    # Students differ widely, so that a short training is enough to learn something from their histories.
    questions = 4 if case.backbone in CONCEPTS_ONLY else 8
    log = school(students, answers=24, questions=questions, laws=Laws(ability_spread=1.5))
    training = log.user_id.str[1:].astype(int) <= students - 200
    return log[training], log[~training]


@cache
def trained(case):
    return fit(case, pupils(case)[0], epochs=10)


def coin_auc(case):
    rng = np.random.default_rng(0)
    train, test = (log.assign(correct=rng.integers(2, size=len(log))) for log in pupils(case))
    return fit(case, train, epochs=3).evaluate(test)["auc"]


@every_trained_model
def test_it_beats_the_per_question_mean(case):
    train, test = pupils(case)
    mean = roc_auc_score(test.correct, test.question_id.map(train.groupby("question_id").correct.mean()))
    margin = -0.005 if case.backbone in QUESTION_MEANS else 0.02
    assert trained(case).evaluate(test, repeats="answers")["auc"] > mean + margin


@every_trained_model
def test_coin_flips_cannot_be_predicted(case):
    assert abs(coin_auc(case) - 0.5) < 0.03  # 3.6 standard errors


@every_trained_model
def test_partial_fit_takes_new_ids_and_keeps_what_was_learned(case):
    tracer, (train, test) = deepcopy(trained(case)), pupils(case)
    before, sizes = tracer.evaluate(test)["auc"], tracer.fitted.model.plan.sizes
    new = LOG.assign(user_id="new " + LOG.user_id, question_id="new " + LOG.question_id, concept_id="new")
    unseen = tracer.predict_proba(new)
    tracer.partial_fit(pd.concat([train, new]), epochs=1, force=True)
    grown = tracer.fitted.model.plan.sizes
    assert grown.questions > sizes.questions
    assert grown.concepts == sizes.concepts + 1
    assert abs(tracer.predict_proba(new) - unseen).max() > 1e-3
    assert tracer.evaluate(test)["auc"] > before - 0.02


@every_trained_model
@pytest.mark.parametrize("absent", [["concept_id", "timestamp"], ["question_id", "elapsed_ms"]], ids="+".join)
def test_it_trains_without_some_columns(case, absent):
    log = LOG.drop(columns=absent)
    probability = case.tracer(epochs=1, batch_size=32 if case.neural else None).fit(log).predict_proba(log)
    assert ((probability > 0) & (probability < 1)).all()
    assert probability.std() > 0


class TestBuffersThatTrainingChanges:
    @staticmethod
    def statistics(tracer):
        norm = tracer.fitted.module.members[0].backbone.module.norm
        return torch.cat([norm.running_mean, norm.running_var]).numpy()

    @staticmethod
    def tracer():
        return WITH_BUFFERS.tracer(epochs=4, batch_size=4, learning_rate=0.01)

    def test_they_are_validated_and_saved(self, tmp_path):
        held = LOG[LOG.user_id.isin(["s1", "s2", "s3"])]
        tracer = self.tracer().fit(LOG.drop(held.index), validation=held, out=tmp_path)
        loaded = goodfast.KnowledgeTracer.load(tmp_path, backbone=BatchNormed)
        assert (self.statistics(loaded)[:2] > 50).all()
        assert_close(loaded.evaluate(held)["auc"], tracer.fitted.validation_auc)

    def test_a_resumed_run_ends_with_the_same(self, tmp_path):
        def interrupt(figures):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.tracer().fit(LOG, out=tmp_path, callbacks=[interrupt])
        resumed, whole = self.tracer().fit(LOG, out=tmp_path, resume=True), self.tracer().fit(LOG)
        assert_array_equal(self.statistics(resumed), self.statistics(whole))
        assert resumed.history_["validation_loss"].equals(whole.history_["validation_loss"])

    @pytest.mark.skipif(not can_fork(), reason="the processes are forked")
    def test_several_processes_end_with_the_same(self, tmp_path, monkeypatch):
        def train(rank):
            torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=rank, world_size=2)
            return self.statistics(self.tracer().fit(LOG))

        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        (_, first), (_, second) = as_they_finish([partial(train, rank) for rank in (0, 1)], jobs=2)
        assert_array_equal(first, second)
        assert (first[:2] > 50).all()


class TestTheChecksCanFail:
    CASE = Case("simplekt")

    @pytest.fixture
    def add_to_state(self, monkeypatch):
        def add_to_state(extra):
            honest = SimpleKT.read
            monkeypatch.setattr(
                SimpleKT,
                "read",
                lambda self, steps, *rest: honest(self, steps, *rest) + extra(steps)[:, None],
            )

        return add_to_state

    @pytest.mark.parametrize("mode", ["mild", "sharp", "training"])
    @pytest.mark.parametrize(
        "peek",
        [
            lambda steps: 1e-4 * steps.correct,
            lambda steps: 1e-4 * steps.correct.roll(-1),
            lambda steps: 1e-4 * (steps.elapsed > 150),
            lambda steps: 1e-4 * (steps.interval > 90_000),
        ],
        ids=["own answer", "next answer", "elapsed time", "timestamp"],
    )
    def test_a_faint_peek(self, add_to_state, peek, mode):
        add_to_state(peek)
        with pytest.raises(AssertionError):
            test_no_prediction_sees_its_own_answer_or_times_or_later_ones(self.CASE, mode)

    def test_a_model_that_reads_the_coin(self, add_to_state):
        add_to_state(lambda steps: steps.correct)
        assert coin_auc(self.CASE) > 0.8

    @pytest.mark.parametrize(
        "check",
        [
            test_predictions_repeat_and_do_not_depend_on_other_students,
            test_padding_changes_nothing,
            test_cutting_a_log_short_moves_no_remaining_prediction,
            test_unanswered_rows_are_predicted_and_change_nothing,
            test_a_live_student_equals_predict_proba_past_the_window,
            test_the_step_of_fixed_size_has_the_eager_loss_and_gradients,
        ],
    )
    def test_a_statistic_of_the_batch(self, add_to_state, check):
        add_to_state(lambda steps: steps.question.float().mean().expand(len(steps)) / 10)
        with pytest.raises(AssertionError):
            check(self.CASE)

    @pytest.mark.parametrize(
        "read",
        [int, torch.Tensor.tolist, torch.nonzero, lambda x: x[x > 0], lambda x: torch.tensor([1.0])],
    )
    def test_a_read_on_the_host(self, add_to_state, read):
        add_to_state(lambda steps: (read(steps.question[:1]), torch.zeros(len(steps)))[1])
        with pytest.raises(AssertionError, match="host read"):
            test_the_step_of_fixed_size_reads_nothing_on_the_host(self.CASE)
