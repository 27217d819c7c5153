import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.checkpoint.forget import forget_students, students_held
from goodfast.errors import ArgumentError
from goodfast.record import histories
from goodfast.record.hashing import hash_log
from goodfast.record.overlap import overlap_of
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


def verdicts(frame, record=RECORD, trained_on=None):
    """For each of the frame's rows, whether it is new, trained and unsure."""
    log = read_log(frame)
    found = overlap_of(record, log, trained_on)
    assert (found.new.astype(int) + found.trained + found.unsure == log.answered).all()
    return [mask[log.answer_of_row] for mask in (found.new, found.trained, found.unsure)]


def trained(frame, record=RECORD, trained_on=None):
    """Which of the frame's answers are left out."""
    return ~verdicts(frame, record, trained_on)[0] & frame.correct.notna().to_numpy()


def assert_exact(frame, record=RECORD, trained_on=None, until=TRAINED):
    assert (trained(frame, record, trained_on) == (frame.step < until)).all()


def assert_safe(frame, record=RECORD, until=TRAINED):
    """No trained answer is new, and each new one that is left out is said to be unsure."""
    new, _, unsure = verdicts(frame, record)
    assert not new[frame.step < until].any() and (new | unsure)[frame.step >= until].all()


def test_nothing_in_the_record_depends_on_a_mark():
    other = read_log(TIMED.assign(correct=school(1).correct)[TIMED.step < TRAINED])
    assert TrainingRecord(salt=RECORD.salt).plus(other).entries.tobytes() == RECORD.entries.tobytes()


def test_other_marks_change_two_bytes_of_the_hash_that_a_model_keeps():
    ours, moved = read_log(TIMED), read_log(TIMED.assign(correct=np.roll(TIMED.correct, 1)))
    assert hash_log(moved) != hash_log(ours) != hash_log(read_log(TIMED[1:]))
    assert hash_log(moved)[:-4] == hash_log(ours)[:-4]
    assert hash_log(moved, with_marks=True)[:-4] != hash_log(ours, with_marks=True)[:-4]


def test_a_run_is_not_resumed_on_other_marks(tmp_path):
    KnowledgeTracer("pfa").fit(TIMED, out=tmp_path)
    KnowledgeTracer("pfa").fit(TIMED, out=tmp_path, resume=True)
    with pytest.raises(ArgumentError, match="another log"):
        KnowledgeTracer("pfa").fit(TIMED.assign(correct=np.roll(TIMED.correct, 1)), out=tmp_path, resume=True)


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
    drill = TIMED.assign(question_id=1, correct=1, timestamp=TIMED.timestamp + TIMED.step * DAY)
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
    assert_safe(dated[dated.step >= TRAINED], record)


@pytest.mark.parametrize("length", [1, 3, 39, 40, 60])
def test_without_times_the_start_settles_it(length):
    assert_exact(UNTIMED[UNTIMED.step < length])
    assert_exact(TIMED[TIMED.step < length], record_of(UNTIMED[UNTIMED.step < TRAINED]))


QUIZ = TIMED.assign(timestamp=START + TIMED.user_id * 7_001 + TIMED.step * 41_000)


@pytest.mark.parametrize("frame", [TIMED, QUIZ], ids=["days", "half an hour"])
@pytest.mark.parametrize("hours", [1, -5, 5.75, 14, 24 * 400])
def test_the_same_log_by_another_clock_is_known_by_its_start(frame, hours):
    record = record_of(frame[frame.step < TRAINED])
    moved = frame.assign(timestamp=frame.timestamp + int(hours * HOUR))
    assert_exact(moved, record)
    if hours < 24:
        assert_safe(moved.assign(timestamp=moved.timestamp // 60_000 * 60_000, order=moved.step), record)
        for first, last in ((0, 20), (10, 39), (39, 39)):
            assert_safe(moved[moved.step.between(first, last)], record)


def test_the_recent_answers_from_another_time_zone_are_not_new():
    assert_safe(TIMED[TIMED.step >= 20].assign(timestamp=TIMED.timestamp + 5 * HOUR))


@pytest.mark.parametrize(("steps", "hours"), [(range(20), -1), (range(20, LENGTH), 1)])
def test_summer_time_in_one_export_makes_no_trained_answer_new(steps, hours):
    moved = QUIZ.assign(timestamp=QUIZ.timestamp + QUIZ.step.isin(steps) * hours * HOUR)
    assert_safe(moved, record_of(QUIZ[QUIZ.step < TRAINED]))


@pytest.mark.parametrize("seed", range(6))
def test_over_many_nights_each_answer_is_new_just_once(seed):
    rng, record = np.random.default_rng(seed), TrainingRecord()
    gaps = rng.choice([0, 40_000, HOUR, 3 * DAY], len(TIMED), p=[0.2, 0.5, 0.2, 0.1]) * rng.uniform(
        1, 2, len(TIMED)
    )
    frame = TIMED.assign(timestamp=START + pd.Series(gaps.astype(int)).groupby(TIMED.user_id).cumsum())
    before = 0
    for night in frame.timestamp.quantile(np.linspace(0.1, 1, 8)):
        since = rng.choice(
            [0, before - 2 * DAY, before]
        )  # whole histories, a rolling window, or only the news
        log = read_log(frame[(since < frame.timestamp) & (frame.timestamp <= night)])
        new = overlap_of(record, log).new
        assert np.array_equal(new, log.timestamp > before)
        record, before = record.plus(log, new), night
    assert record.answers == len(read_log(frame)) and verdicts(frame, record)[1].all()


def test_a_quiz_that_is_taken_again_is_new():
    first = QUIZ[QUIZ.step < TRAINED]
    again = first.assign(timestamp=START + 7 * DAY + first.step * 35_000)
    assert verdicts(again, record_of(first))[0].all()


@pytest.mark.parametrize("misdated", [[39], [30, 31, 32]])
def test_answers_dated_2096_do_not_claim_the_years_before_them(misdated):
    frame = TIMED.assign(timestamp=TIMED.timestamp + TIMED.step.isin(misdated) * 72 * 365 * DAY)
    record = record_of(frame[frame.step < TRAINED])
    for export in (frame, frame[frame.step >= TRAINED]):
        assert_exact(export, record)
        part = read_log(export[export.step < 50])
        assert_exact(frame, record.plus(part, overlap_of(record, part).new), until=50)


def test_an_answer_that_came_late_is_counted_as_unsure():
    assert verdicts(TIMED, record_of(TIMED[(TIMED.step < TRAINED) & (TIMED.index != 7)]))[2].sum() <= 1
    _, sure, unsure = verdicts(QUIZ, record_of(QUIZ[(QUIZ.step < TRAINED) & ~QUIZ.index.isin([7, 20, 21])]))
    assert (sure.sum(), unsure.sum()) == (STUDENTS * TRAINED - 3, 1)


@pytest.mark.parametrize(
    "frame",
    [
        UNTIMED[UNTIMED.step.between(5, 30)],
        UNTIMED[UNTIMED.step >= 40],
        UNTIMED[UNTIMED.step != 7],
        untimed(school(1)),
    ],
    ids=["middle", "later", "edited", "another school"],
)
def test_a_known_id_that_fits_in_neither_way_is_left_out_and_counted(frame, caplog):
    assert verdicts(frame)[2].all()
    assert f"{len(frame):,}. " in caplog.text and "--trained-on" in caplog.text


def test_the_option_says_what_the_rows_are():
    assert not trained(TIMED, trained_on="none").any() and trained(UNTIMED, trained_on="all").all()
    assert_exact(UNTIMED.assign(question_id=school(1).question_id), trained_on="start")
    sparse = TIMED[TIMED.step % 10 == 5]
    assert_safe(sparse)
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
    longer = RECORD.plus(log, overlap_of(RECORD, log).new)
    assert len(longer) == STUDENTS and trained(UNTIMED, longer).all()


def test_the_size_of_the_pieces_changes_nothing(monkeypatch):
    monkeypatch.setattr(histories, "ROWS_AT_ONCE", 70)
    again = TrainingRecord(salt=RECORD.salt).plus(read_log(TIMED[TIMED.step < TRAINED]))
    assert again.entries.tobytes() == RECORD.entries.tobytes()
    assert_exact(TIMED)
    assert_exact(UNTIMED)


def test_a_student_can_be_forgotten_and_the_record_left_out(tmp_path, caplog):
    log = simulate(30, 10)
    tracer = KnowledgeTracer("irt").fit(log)
    tracer.save(tmp_path / "model")
    students, answers = read_log(log).students, tracer.fitted.record.answers
    gone = students[tracer.fitted.record.find(students) >= 0][0]
    left_out = tracer.evaluate(log)["left_out"] - (log.user_id == gone).sum()
    assert students_held(tmp_path / "model", [gone, "nobody"]) == [gone]
    assert forget_students(tmp_path / "model", [gone, "nobody"]) == tracer.forget(gone) == 1
    for model in (tracer, KnowledgeTracer.load(tmp_path / "model")):
        assert model.evaluate(log)["left_out"] == left_out
        assert (model.fitted.record.forgotten, model.fitted.record.answers) == (1, answers)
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
