"""Whatever is cached, in memory or in the store, a prediction equals the batch on the stored answers."""

import math
import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from goodfast import Student
from goodfast.data.events import Candidates, Correction, Event
from goodfast.inference.live.state import fingerprint
from goodfast.serve import state_cache, warming
from goodfast.serve import tracker as tracker_module
from goodfast.serve.messages.parsing import events_from
from goodfast.serve.service import replay
from goodfast.serve.store import answers, states
from goodfast.serve.store.answers import Submission
from goodfast.serve.store.database import Store
from goodfast.serve.tracker import Query, Tracker
from goodfast.teaching.tables import mastery_table
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school
from tests.serve.stores import answers_of, append, correct, erase

ASKED = Candidates(QUESTIONS, None, math.nan)


class Worker:
    def __init__(self, tracer, store, cache_bytes):
        self.fitted, self.store, self.tracker = tracer.fitted, store, Tracker(cache_bytes)

    def predict(self, queries, **limits):
        with self.store.reading() as transaction:
            return self.tracker.predict(self.fitted, transaction, queries, **limits)

    def save_states(self):
        self.tracker.save_states(self.store)


def submission(tracer, student, rows):
    return Submission(student, events_from(bodies(rows), tracer.fitted.schema))


def test_any_sequence_of_requests_equals_the_batch(tracer, address, monkeypatch):
    monkeypatch.setattr(state_cache, "SAVE_AFTER_ANSWERS", 5)
    monkeypatch.setattr(tracker_module, "MAX_ANSWERS_IN_A_PASS", 30)
    rng, log = np.random.default_rng(0), school(students=4, seed=6).sort_values("timestamp")
    log["correct"] = log.correct.astype(int)
    given = {student: [] for student in ("ann", "bob", "cy")}  # rows of `log`, as they arrived
    with closing(Store(address)) as store:
        workers = [Worker(tracer, store, cache_bytes) for cache_bytes in (0, 20_000, 1 << 20)]
        for _ in range(40):
            student = rng.choice(list(given)).item()
            if rng.random() < 0.08:
                erase(store, student)
                given[student] = []
            elif given[student] and rng.random() < 0.2:
                row = rng.choice(given[student])
                log.loc[log.index[row], "correct"] = mark = 1 - int(log.correct.iloc[row])
                for each in (name for name in given if row in given[name]):
                    correct(store, each, Correction(f"r{log.index[row]}", mark))
            else:
                # Mostly the next answers; sometimes earlier ones, which are late or repeats.
                latest = max(given[student], default=0)
                first = rng.integers(latest + 1) if rng.random() < 0.3 else latest + rng.integers(1, 4)
                rows = range(first, min(first + rng.integers(1, 7), len(log)))
                append(store, submission(tracer, student, log.iloc[rows]))
                given[student] = sorted({*given[student], *rows})

            worker, students = workers[rng.integers(3)], rng.choice(list(given), 3).tolist()
            predictions = worker.predict([Query(student, ASKED) for student in students])
            expected = {
                student: batch_prediction(tracer, log.iloc[given[student]]) for student in set(students)
            }
            for student, prediction in zip(students, predictions, strict=True):
                np.testing.assert_allclose(prediction.probabilities, expected[student], atol=1e-4)
            if rng.random() < 0.3:
                _, served = worker.predict([Query(student, ASKED), Query(student, None)])
                batch = tracer.student(log.iloc[given[student]].assign(user_id=student)).mastery_table()
                pd.testing.assert_frame_equal(mastery_table(tracer.fitted.catalogue, served.profile), batch)
            workers[rng.integers(3)].save_states()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([math.nan, 1.0, 2.0, 3.0]), st.sampled_from([None, 1, 2, 3, "x"]), st.booleans()
        ),
        max_size=7,
    )
)
def test_answers_with_tied_or_missing_times_and_ids_are_ordered_as_in_a_replay(tracer, arrivals):
    with TemporaryDirectory() as folder, closing(Store(f"{folder}/students.db")) as store:
        worker = Worker(tracer, store, 1 << 20)
        for n, (time, record, asks) in enumerate(arrivals):
            event = Event(f"q{n + 1}", (), n % 2, time * 60_000, record_id=record and f"{record}{n}")
            append(store, Submission("ann", [event]))
            if asks:
                [served] = worker.predict([Query("ann", ASKED)])
                replayed = Student.from_events(tracer.fitted, answers_of(store, "ann")).predict(QUESTIONS[:3])
                np.testing.assert_allclose(served.probabilities[:3], replayed, atol=1e-4)


def test_a_long_history_is_replayed_once(tracer, address, monkeypatch):
    rows, read = school(students=4, seed=7).sort_values("timestamp"), []
    answers_after = answers.after

    def counted(transaction, revisions):
        found = answers_after(transaction, revisions)
        read.append(sum(map(len, found.values())))
        return found

    monkeypatch.setattr(answers, "after", counted)
    with closing(Store(address)) as store:
        assert len(rows) > state_cache.SAVE_AFTER_ANSWERS + 2
        append(store, submission(tracer, "ann", rows[:-3]))
        first = Worker(tracer, store, 1 << 20)
        first.predict([Query("ann", ASKED)] * 3)
        first.save_states()
        restarted = Worker(tracer, store, 1 << 20)
        # Two answers change places on their way. Then a third, which belongs before both, comes late.
        for arrived in ([-1, -2], [-3]):
            append(store, submission(tracer, "ann", rows.iloc[arrived]))
            [served] = restarted.predict([Query("ann", ASKED)])
    assert read == [len(rows) - 3, 2, 1, 3]
    np.testing.assert_allclose(served.probabilities, batch_prediction(tracer, rows), atol=1e-4)


def test_an_idle_worker_saves_the_states_of_long_histories(tracer, address, monkeypatch):
    monkeypatch.setattr(warming, "STUDENTS_IN_A_SEARCH", 2)
    rows = school(students=7, seed=7).sort_values("timestamp")
    lengths = {"ann": len(rows), "bob": 3, "cy": warming.LONG_HISTORY}
    with closing(Store(address)) as store:

        def unsaved():
            with store.reading() as transaction:
                return [
                    count
                    for *_, count in states.unsaved_answers(transaction, fingerprint(tracer.fitted), 0, 9)
                ]

        append(store, *[submission(tracer, student, rows[:length]) for student, length in lengths.items()])
        warmer = warming.Warmer(
            store, lambda fitted, student, _: replay(fitted, store, [Query(student, ASKED)])
        )
        warmer.warm(tracer.fitted, lambda: unsaved()[0] > 0)  # as if a request came after the first student
        assert unsaved() == [0, 3, warming.LONG_HISTORY]
        warmer.warm(tracer.fitted, lambda: True)
        assert unsaved() == [0, 3, 0]
        [served] = Worker(tracer, store, 0).predict([Query("ann", ASKED)])
    np.testing.assert_allclose(served.probabilities, batch_prediction(tracer, rows), atol=1e-4)


def test_memory_is_bounded_however_many_students_there_are(tracer, tmp_path):
    rows, limit = school(students=1, seed=8), 200_000
    with closing(Store(str(tmp_path / "students.db"))) as store:
        events = submission(tracer, "", rows).events
        append(store, *[Submission(f"s{n}", events) for n in range(400)])
        worker = Worker(tracer, store, limit)
        kept = [p.summary.state for p in worker.predict([Query(f"s{n}", ASKED) for n in range(400)])]
    assert sum(state.nbytes for state in kept) > 3 * limit
    assert limit / 2 < worker.tracker.cache.nbytes <= limit


def test_a_restored_backup_leaves_nobody_with_a_stale_state(tracer, tmp_path):
    def copy(source, target):
        with (
            closing(sqlite3.connect(tmp_path / source)) as a,
            closing(sqlite3.connect(tmp_path / target)) as b,
        ):
            a.backup(b)

    rows = school(students=2, seed=3).sort_values("timestamp")
    flipped = rows.assign(correct=1 - rows.correct)
    with closing(Store(str(tmp_path / "students.db"))) as store:
        worker = Worker(tracer, store, 1 << 20)
        append(store, submission(tracer, "ann", rows[:2]))
        copy("students.db", "copy.db")
        append(store, submission(tracer, "ann", rows[2:8]), submission(tracer, "bob", rows[:8]))
        worker.predict([Query("ann", ASKED), Query("bob", ASKED)])
        copy("copy.db", "students.db")
        # Ann gets past the revision that is cached for her, and Cy gets the number that Bob had.
        append(store, submission(tracer, "ann", flipped[2:10]), submission(tracer, "cy", flipped[:8]))
        ann, cy = worker.predict([Query("ann", ASKED), Query("cy", ASKED)])
    for served, stored in ((ann, pd.concat([rows[:2], flipped[2:10]])), (cy, flipped[:8])):
        np.testing.assert_allclose(served.probabilities, batch_prediction(tracer, stored), atol=1e-4)


def test_a_long_replay_is_left_to_the_caller_who_can_hand_back_its_result(tracer, tmp_path):
    rows, queries = school(students=1, seed=3), [Query(student, ASKED) for student in ("ann", "bob", "ann")]
    with closing(Store(str(tmp_path / "students.db"))) as store:
        worker = Worker(tracer, store, 1 << 20)

        def answered(**limits):
            return [prediction is not None for prediction in worker.predict(queries, **limits)]

        append(store, submission(tracer, "ann", rows[1:9]), submission(tracer, "bob", rows[:3]))
        assert answered(most_in_all=10) == [False] * 3
        assert answered(most_for_each=5) == [False, True, False]
        worker.tracker.adopt(tracer.fitted, replay(tracer.fitted, store, queries[:1]))
        assert answered(most_for_each=0) == [True] * 3
        append(store, submission(tracer, "ann", rows[:1]))  # it is late
        assert answered(most_for_each=5) == [False, True, False]
