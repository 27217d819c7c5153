from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from goodfast import KnowledgeTracer, cross_validate, read_log, simulate
from goodfast.errors import ArgumentError, DataError, OutOfMemoryError

LOG = simulate(120, 24)
QUICK = {"epochs": 2, "members": 1, "d_model": 16, "progress": False}
REPEAT = (READ := read_log(LOG)).repeat[READ.answer_of_row]
FIRST_HALF = LOG.groupby("user_id").cumcount() < LOG.groupby("user_id")["correct"].transform("size") / 2


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer(**QUICK).fit(LOG[FIRST_HALF])


def test_predictions_come_in_the_logs_order_one_for_each_row(tracer):
    want = tracer.predict_proba(LOG)
    shuffled = LOG.sample(frac=1, random_state=0)
    np.testing.assert_allclose(tracer.predict_proba(shuffled), want[shuffled.index], atol=1e-6)
    messy = pd.concat([LOG[:1].assign(user_id=None), LOG[:1], LOG])
    np.testing.assert_allclose(tracer.predict_proba(messy), [np.nan, want[0], *want], atol=1e-6)


def test_a_question_keeps_its_concepts(tracer):
    known = LOG[LOG["question_id"].isin(LOG["question_id"][FIRST_HALF])]
    np.testing.assert_allclose(
        tracer.predict_proba(known.drop(columns="concept_id")), tracer.predict_proba(known)
    )


def test_evaluate_leaves_out_what_was_trained_on(tracer):
    assert 0.85 < tracer.evaluate(LOG[FIRST_HALF])["left_out"] / FIRST_HALF.sum() < 0.95
    result = tracer.evaluate(LOG)  # the held-out students' answers have reached the questions' easiness
    assert (result["left_out"], result["answers"]) == (FIRST_HALF.sum(), (~FIRST_HALF & ~REPEAT).sum())
    assert (result["backbone"], result["plugin"], result["protocol"]) == ("tally", "none", "full")
    assert tracer.evaluate(LOG, all=True)["answers"] == (~REPEAT).sum()
    assert tracer.evaluate(LOG.groupby("user_id").head(4))["left_out"] == 108 * 4
    assert tracer.evaluate(simulate(120, 12, seed=1), trained_on="none")["left_out"] == 0


def test_evaluate_says_when_nothing_is_left_to_score(tracer):
    with pytest.raises(DataError, match="--all"):
        tracer.evaluate(LOG[FIRST_HALF & (LOG.user_id == "s1")])


def test_a_model_reads_later_logs_as_it_read_its_own(tmp_path):
    renamed = LOG.rename(columns={"user_id": "who"})
    KnowledgeTracer(**QUICK, timestamps="start").fit(renamed, columns={"user_id": "who"}).save(tmp_path)
    loaded = KnowledgeTracer.load(tmp_path)
    assert (loaded.predict_proba(renamed) == loaded.predict_proba(LOG)).all()
    with pytest.raises(DataError, match="display"):
        loaded.predict_proba(LOG, timestamps="end")


def test_sampling_steps_are_chosen_saved_and_can_be_forced(tmp_path):
    tracer = KnowledgeTracer("qdkt", "good", **QUICK, batch_size=64).fit(LOG[:600])
    tracer.save(tmp_path)
    forced = KnowledgeTracer.load(tmp_path, sampling_steps=50)
    assert KnowledgeTracer.load(tmp_path).sampling_steps_ == tracer.sampling_steps_ < 50
    assert forced.evaluate(LOG[:50], all=True)["sampling_steps"] == 50
    assert (forced.predict_proba(LOG[:50]) != tracer.predict_proba(LOG[:50])).any()


@pytest.mark.parametrize(
    ("options", "log", "error", "message"),
    [
        ({}, LOG.assign(correct=1), DataError, "Every answer in the log is right"),
        ({}, LOG.assign(correct=None), DataError, "answer"),
        ({"backbone": "dkt"}, LOG.assign(user_id="one"), DataError, "Too few students"),
        ({"backbone": "atk"}, LOG, ArgumentError, "Did you mean 'akt'"),
        ({"backbone": "pfa", "plugin": "good"}, LOG, ArgumentError, "no plug-in"),
        ({"backbone": "akt", "backbone_options": {"head": 2}}, LOG, ArgumentError, "Did you mean 'heads'"),
        ({"backbone": "akt", "backbone_options": {"heads": "two"}}, LOG, ArgumentError, "heads"),
        ({"epochs": 0}, LOG, ArgumentError, "epochs"),
        ({"seed": 2**64}, LOG, ArgumentError, "seed"),
        ({"weight_decay": -1}, LOG, ArgumentError, "weight_decay"),
        ({"window": 7}, LOG, ArgumentError, "even"),
        ({"sampling_steps": "few"}, LOG, ArgumentError, "sampling_steps"),
        ({"device": "tpu"}, LOG, ArgumentError, "device"),
    ],
)
def test_what_cannot_work_gets_our_own_error(options, log, error, message):
    with pytest.raises(error, match=message):
        KnowledgeTracer(**options).fit(log)


def test_rows_repeated_for_each_concept_do_not_inflate_the_score(real_data):
    def auc(name, **reading):
        log = real_data / "logs" / f"{name}.csv.gz"
        return cross_validate(KnowledgeTracer("best_lr"), log, fold=0, **reading)["auc"]

    honest = auc("assist2009_per_concept_rows")
    assert honest < 0.79 and auc("assist2009_per_concept_rows", repeats="answers") > honest + 0.02


def test_a_remembered_encoding_never_misreads_a_utf8_file(tmp_path):
    log = LOG[:600].assign(question_id="é" + LOG["question_id"])
    for encoding in ("cp1252", "utf-8"):
        log.to_csv(tmp_path / f"{encoding}.csv", index=False, encoding=encoding)
    tracer = KnowledgeTracer("irt").fit(tmp_path / "cp1252.csv", encoding="cp1252")
    for encoding in ("cp1252", "utf-8"):
        assert (tracer.predict_proba(tmp_path / f"{encoding}.csv") == tracer.predict_proba(log)).all()


def test_a_bad_value_in_a_remembered_column_never_lets_another_column_stand_in():
    log = LOG[:600].assign(first_try=(1 - LOG["correct"]).astype(str))
    tracer = KnowledgeTracer("pfa").fit(log, columns={"correct": "first_try"})
    log.loc[5, "first_try"] = "perhaps"
    with pytest.raises(DataError, match="perhaps"):
        tracer.predict_proba(log)


def test_a_missing_remembered_column_takes_no_other_with_it(tmp_path):
    log = LOG[:600].assign(first_try=1 - LOG["correct"])
    named = log.rename(columns={"user_id": "who"})
    tracer = KnowledgeTracer("pfa").fit(named, columns={"user_id": "who", "correct": "first_try"})
    log.to_csv(tmp_path / "log.csv", index=False)
    for later in (log, tmp_path / "log.csv"):
        assert (tracer.predict_proba(later) == tracer.predict_proba(named)).all()


def test_auto_goes_back_to_the_sampling_steps_that_training_chose(tmp_path):
    tracer = KnowledgeTracer("dkt", "good", epochs=1, d_model=8, progress=False).fit(LOG[:300])
    chosen = tracer.sampling_steps_
    assert tracer.set_params(sampling_steps=7).sampling_steps_ == 7
    tracer.save(tmp_path)
    assert KnowledgeTracer.load(tmp_path).sampling_steps_ == 7
    assert KnowledgeTracer.load(tmp_path, sampling_steps="auto").sampling_steps_ == chosen
    assert tracer.set_params(sampling_steps="auto").sampling_steps_ == chosen


def test_a_first_partial_fit_keeps_to_its_epochs():
    tracer = KnowledgeTracer(**QUICK | {"epochs": 9}).partial_fit(LOG[:600], epochs=2)
    assert (len(tracer.history_), tracer.epochs) == (2, 9)
    with pytest.raises(ArgumentError, match="epochs"):
        tracer.partial_fit(LOG, epochs=0)


def test_a_change_of_parameters_leaves_existing_students_alone_and_a_refused_one_changes_nothing():
    tracer = KnowledgeTracer("dkt", "good", epochs=1, d_model=8, sampling_steps=1, progress=False)
    student = tracer.fit(LOG[:300]).student(LOG[:5])
    said = student.predict("q1")
    assert tracer.set_params(sampling_steps=20).student(LOG[:5]).predict("q1") != said
    assert student.predict("q1") == said
    for refused in ({"backend": "nope"}, {"device": "tpu"}, {"sampling_steps": 0}):
        with pytest.raises(ArgumentError):
            tracer.set_params(seed=5, **refused)
    assert (tracer.seed, tracer.backend, tracer.device, tracer.sampling_steps_) == (0, "auto", "auto", 20)


def test_fits_in_threads_give_what_each_gives_alone(tmp_path):
    def fingerprint(seed):
        tracer = KnowledgeTracer("qdkt", **QUICK, seed=seed).fit(LOG[:400])
        tracer.save(tmp_path / str(seed), overwrite=True)
        return KnowledgeTracer.load(tmp_path / str(seed)).fitted.fingerprint

    state = torch.get_rng_state()
    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(fingerprint, [0, 1, 0]))
    assert together == [fingerprint(0), fingerprint(1), together[0]] and together[0] != together[1]
    assert torch.equal(torch.get_rng_state(), state)


def test_numpy_settings_become_pythons_own(tmp_path):
    given = {"d_model": np.int64(8), "window": np.int32(8), "learning_rate": np.float64(0.01)}
    tracer = KnowledgeTracer("sakt", epochs=np.int8(1), backbone_options={"heads": np.int64(2)}, **given)
    tracer.set_params(weight_decay=np.float32(0.5), progress=np.False_).fit(LOG[:300], out=tmp_path)
    assert not any(isinstance(value, np.generic) for value in tracer.get_params().values())
    assert tracer.settings.recipe().weight_decay == 0.5


def test_too_little_memory_gets_our_own_error():
    def allocate(figures):
        torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(OutOfMemoryError, match="memory"):
        KnowledgeTracer("dkt", **QUICK).fit(LOG[:300], callbacks=[allocate])


def test_callbacks_get_each_epochs_figures_and_only_true_stops_the_run():
    seen = []
    callbacks = [lambda figures: np.bool_(figures["epoch"] == 2), seen.append, lambda figures: 17]
    tracer = KnowledgeTracer("dkt", **QUICK | {"epochs": 9}).fit(LOG[:300], callbacks=callbacks)
    assert len(seen) == 2 and seen == tracer.history_.to_dict("records")
    with pytest.raises(ArgumentError, match="list of functions"):
        tracer.fit(LOG, callbacks=print)


@pytest.mark.parametrize("later", [LOG.user_id > "s8", ~FIRST_HALF], ids=["students", "time"])
def test_a_validation_log_is_stopped_on_and_never_trained_on(later):
    tracer = KnowledgeTracer("dkt", **QUICK, precision="float32").fit(LOG[~later], validation=LOG)
    result = tracer.evaluate(LOG)
    assert result["answers"] == (later & ~REPEAT).sum()
    assert result["auc"] == pytest.approx(tracer.fitted.validation_auc, abs=1e-4)
    with pytest.raises(DataError, match="validation log"):
        tracer.fit(LOG, validation=LOG[later])
