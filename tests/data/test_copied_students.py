import numpy as np
import pandas as pd
import pytest

from goodfast import read_log
from goodfast.data import copied_students
from goodfast.data.copied_students import find_copied_students, twins_across, without_copies
from goodfast.data.splits import hold_out, kept_by
from goodfast.splits import ByStudent

RNG = np.random.default_rng(0)
SCHOOL = pd.DataFrame(
    {
        "user_id": np.repeat([f"s{i:02}" for i in range(40)], 300),
        "question_id": np.concatenate([RNG.permutation(900)[:300] for _ in range(40)]),
        "correct": RNG.integers(2, size=40 * 300),
    }
)


def copy_of(student, name, share=1.0, changed=0):
    rows = SCHOOL[SCHOOL.user_id == student].sample(frac=share, random_state=0).assign(user_id=name)
    return rows.assign(correct=rows.correct ^ (np.arange(len(rows)) < changed))


COPIES = [copy_of("s01", "x"), copy_of("s01", "y"), copy_of("s02", "early", 0.7), copy_of("s03", "z", 1, 3)]
LOG = read_log(pd.concat([SCHOOL, *COPIES, copy_of("s04", "similar", 1, 30)]))
PAIRS = {"x": "s01", "y": "s01", "s02": "early", "z": "s03"}


def codes(*ids):
    return LOG.students.get_indexer(ids)


def test_copies_are_found_in_any_order_in_part_and_with_a_few_other_marks(monkeypatch):
    assert find_copied_students(LOG).pairs(LOG) == PAIRS
    assert set(LOG.students) - set(LOG.students[without_copies(LOG).student]) == set(PAIRS)
    monkeypatch.setattr(copied_students, "BLOCK_ROWS", 700)
    monkeypatch.setattr("goodfast.data.blocks.BLOCK_ROWS", 700)
    assert find_copied_students(LOG).pairs(LOG) == PAIRS


@pytest.mark.parametrize(("questions", "discrimination"), [(45, 1), (45, 6), (100, 20), (200, 10)])
def test_students_who_agree_on_a_fixed_test_are_not_copies(questions, discrimination):
    rng, students = np.random.default_rng(1), 2000
    lead = rng.normal(size=(students, 1)) - rng.normal(size=questions)
    user, question = np.indices(lead.shape).reshape(2, -1)
    correct = (discrimination * lead > rng.logistic(size=lead.shape)).ravel()
    log = read_log(pd.DataFrame({"user_id": user, "question_id": question, "correct": correct}))
    assert len(find_copied_students(log)) == 0


@pytest.mark.parametrize("seed", range(4))
def test_no_split_by_student_parts_twins(seed):
    copies, cut = find_copied_students(LOG), LOG.select(kept_by(LOG, "paper"))
    held = hold_out(LOG, 0.5, seed)
    assert copies.divided(LOG.student[~held], LOG.student[held]) == 0
    for log, folds in ((LOG, ByStudent(3, seed).divide(LOG)), (cut, ByStudent(3, seed).divide(cut, copies))):
        for fold in (each.validated(log, 0.3, copies) for each in folds):
            for side in (fold.test, fold.validation):
                assert side.any() and copies.divided(log.student[~side], log.student[side]) == 0


def test_twins_that_a_given_split_parts_are_counted():
    copies = find_copied_students(LOG)
    assert copies.divided(codes("s01", "s02", "s05"), codes("x", "y", "z", "s05")) == 2
    tested = read_log(pd.concat([*COPIES[1:], SCHOOL[SCHOOL.user_id >= "s30"]]))
    assert twins_across(read_log(SCHOOL[SCHOOL.user_id != "s03"]), tested) == 2


def test_assist09_holds_89_students_twice_and_other_logs_none(real_data):
    log = read_log(real_data / "logs/assist2009.csv.gz")
    pairs = find_copied_students(log).pairs(log)
    assert len(pairs) == 89 and all(96210 <= int(copy) <= 96299 for copy in pairs)
    for name in ("ecpe", "dbe_kt22", "cloze_statistics"):
        assert len(find_copied_students(read_log(real_data / f"logs/{name}.csv.gz"))) == 0
