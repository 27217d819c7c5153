import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.checkpoint.forget import forget_students
from goodfast.errors import ArgumentError, DataError
from goodfast.record import hashing
from goodfast.record.hashing import hash_log
from goodfast.record.overlap import trained_answers
from goodfast.record.record import TrainingRecord

STUDENTS, LENGTH, TRAINED = 20, 60, 40
HOUR, DAY, START = 3_600_000, 86_400_000, 1_700_006_400_000  # START is a midnight


def school(seed, questions=200):
    rng = np.random.default_rng(seed)
    size = STUDENTS * LENGTH
    step = np.arange(size) % LENGTH
    return pd.DataFrame(
        {
            "user_id": np.arange(size) // LENGTH,
            "step": step,
            "question_id": rng.integers(questions, size=size),
            "correct": rng.integers(2, size=size),
            "timestamp": START + step * HOUR + rng.integers(HOUR, size=size),
        }
    )


def untimed(frame):
    return frame.drop(columns="timestamp")


def record_of(frame):
    return TrainingRecord().plus(read_log(frame))


TIMED = school(0)
UNTIMED = untimed(TIMED)
RECORD = record_of(TIMED[TIMED.step < TRAINED])


def trained(frame, record=RECORD, trained_on=None):
    log = read_log(frame)
    return trained_answers(record, log, trained_on)[log.answer_of_row]


def assert_exact(frame, record=RECORD, trained_on=None, until=TRAINED):
    assert (trained(frame, record, trained_on) == (frame.step < until)).all()


def assert_stops(frame, record=RECORD):
    with pytest.raises(DataError, match="--trained-on"):
        trained(frame, record)


def test_nothing_in_the_record_depends_on_a_mark():
    other = read_log(TIMED.assign(correct=school(1).correct)[TIMED.step < TRAINED])
    assert TrainingRecord(salt=RECORD.salt).plus(other).entries.tobytes() == RECORD.entries.tobytes()


def test_the_hash_that_resumes_a_run_does_not_tell_which_answers_were_right():
    moved = read_log(TIMED.assign(correct=np.roll(TIMED.correct, 1)))
    assert hash_log(moved) == hash_log(read_log(TIMED)) != hash_log(read_log(TIMED[1:]))
    assert hash_log(moved, with_marks=True) != hash_log(read_log(TIMED), with_marks=True)


def test_two_models_share_no_hash_of_an_id():
    assert not np.isin(record_of(TIMED).entries["id"], RECORD.entries["id"]).any()


@pytest.mark.parametrize(
    ("first", "last"), [(0, 60), (0, 3), (5, 30), (20, 50), (39, 41), (40, 41), (45, 60)]
)
def test_times_settle_any_slice(first, last):
    assert_exact(TIMED[TIMED.step.between(first, last - 1)])


def test_answers_from_before_the_trained_period_are_new():
    assert (trained(TIMED, record_of(TIMED[TIMED.step >= 10])) == (TIMED.step >= 10)).all()


@pytest.mark.parametrize("step", [0, 20, 39])
def test_a_deleted_answer_or_a_missing_time_does_not_make_the_others_new(step):
    assert_exact(TIMED[TIMED.step != step])
    assert_exact(TIMED.assign(timestamp=TIMED.timestamp.mask(TIMED.step == step // 2), order=TIMED.step))


def test_nightly_exports_of_a_drill_lose_no_answer():
    drill = TIMED.assign(question_id=1, correct=1)
    record = record_of(drill[drill.step < 1])
    for night in range(1, LENGTH, 10):
        export = drill[drill.step.between(night, night + 9)]
        assert not trained(export, record).any()
        record = record.plus(read_log(export))
    assert len(record) == STUDENTS and trained(drill, record).all() and trained(untimed(drill), record).all()


def test_answers_on_the_last_trained_day_are_told_apart_when_times_are_dates():
    dated = TIMED.assign(timestamp=TIMED.timestamp // DAY * DAY, order=TIMED.step)
    record = record_of(dated[dated.step < TRAINED])
    for first in (0, 10, 24, 48):
        assert_exact(dated[dated.step >= first], record)
    assert_stops(dated[dated.step >= TRAINED], record)


@pytest.mark.parametrize("length", [1, 3, 39, 40, 60])
def test_without_times_the_start_settles_it(length):
    assert_exact(UNTIMED[UNTIMED.step < length])
    assert_exact(TIMED[TIMED.step < length], record_of(UNTIMED[UNTIMED.step < TRAINED]))


def test_the_same_log_in_another_time_zone_is_known_by_its_start():
    assert_exact(TIMED.assign(timestamp=TIMED.timestamp + 5 * HOUR))


@pytest.mark.parametrize(
    "frame",
    [
        UNTIMED[UNTIMED.step.between(5, 30)],
        UNTIMED[UNTIMED.step >= 40],
        UNTIMED[UNTIMED.step != 7],
        school(1),
    ],
    ids=["middle", "later", "edited", "another school"],
)
def test_a_known_id_that_fits_in_neither_way_stops_and_names_the_option(frame):
    assert_stops(frame)


def test_the_option_says_what_the_rows_are():
    assert not trained(TIMED, trained_on="none").any() and trained(UNTIMED, trained_on="all").all()
    assert_exact(UNTIMED.assign(question_id=school(1).question_id), trained_on="start")
    sparse = TIMED[TIMED.step % 10 == 5]
    assert_stops(sparse)
    assert_exact(sparse, trained_on="times")
    with pytest.raises(ArgumentError, match="Did you mean 'none'"):
        trained(TIMED, trained_on="non")


def test_rows_with_no_answer_are_not_part_of_a_history():
    blank = UNTIMED[UNTIMED.step % 7 == 0].assign(correct=None, question_id=-1)
    mixed = pd.concat([UNTIMED, blank]).sort_index(kind="stable")
    assert (trained(mixed) == (mixed.step < TRAINED) & mixed.correct.notna()).all()


@pytest.mark.parametrize("spelling", ["{:05}", "{}.0", "{:e}"])
def test_a_number_spelled_differently_is_the_same_student(spelling):
    respelled = UNTIMED.assign(user_id=UNTIMED.user_id.map(spelling.format))
    assert_exact(respelled)
    assert_exact(UNTIMED, record_of(respelled[respelled.step < TRAINED]))


def test_two_spellings_in_one_log_are_two_students():
    both = UNTIMED[UNTIMED.user_id < 2].replace({"user_id": {0: "1.1", 1: "1.10"}})
    assert (trained(both, record_of(both[both.user_id == "1.10"])) == (both.user_id == "1.10")).all()


def test_a_longer_history_replaces_its_entry():
    log = read_log(UNTIMED)
    longer = RECORD.plus(log, ~trained_answers(RECORD, log))
    assert len(longer) == STUDENTS and trained(UNTIMED, longer).all()


def test_the_size_of_the_pieces_changes_nothing(monkeypatch):
    monkeypatch.setattr(hashing, "ROWS_AT_ONCE", 70)
    again = TrainingRecord(salt=RECORD.salt).plus(read_log(TIMED[TIMED.step < TRAINED]))
    assert again.entries.tobytes() == RECORD.entries.tobytes()
    assert_exact(TIMED)
    assert_exact(UNTIMED)


def test_a_student_can_be_forgotten_and_the_record_left_out(tmp_path, caplog):
    log = simulate(30, 10)
    tracer = KnowledgeTracer("irt").fit(log)
    tracer.save(tmp_path / "model")
    students = read_log(log).students
    gone = students[tracer.fitted.record.find(students) >= 0][0]
    left_out = tracer.evaluate(log)["left_out"] - (log.user_id == gone).sum()
    assert forget_students(tmp_path / "model", [gone, "nobody"]) == tracer.forget(gone) == 1
    for model in (tracer, KnowledgeTracer.load(tmp_path / "model")):
        assert model.evaluate(log)["left_out"] == left_out
    assert len(list((tmp_path / "model").glob("record*"))) == 1

    tracer.save(tmp_path / "public", record=False)
    assert not list((tmp_path / "public").glob("record*"))
    assert KnowledgeTracer.load(tmp_path / "public").evaluate(log)["left_out"] == 0
    assert "without its training record" in caplog.text


def test_a_log_of_unknown_questions_is_not_scored_silently(caplog):
    tracer = KnowledgeTracer("irt").fit(TIMED.assign(question_id=TIMED.question_id.map("{:04}".format)))
    tracer.predict_proba(TIMED.assign(question_id=TIMED.question_id.map("{:04}".format)))
    assert not caplog.text
    tracer.evaluate(TIMED)
    assert "100% of the rows" in caplog.text and "The model spells it '0" in caplog.text
