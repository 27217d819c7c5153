"""Whatever is cached, in memory or in the store, a prediction equals the batch on the stored answers."""

import math
from contextlib import closing
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from goodfast import Student
from goodfast.data.events import Candidates, Event
from goodfast.inference.live.state import fingerprint
from goodfast.serve import predictions as predictor_module
from goodfast.serve import state_cache, warming
from goodfast.serve.parsing import events_from
from goodfast.serve.predictions import Predictor, Query
from goodfast.serve.store import Store, Submission, Transaction
from goodfast.teaching.progress import mastery_table
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school

ASKED = Candidates(QUESTIONS, None, math.nan)


def predictor(tracer, store, cache_bytes):
    return Predictor(SimpleNamespace(fitted=tracer.fitted), store, cache_bytes)


def submission(tracer, student, rows):
    return Submission(student, events_from(bodies(rows), tracer.fitted.schema))


def test_any_sequence_of_requests_equals_the_batch(tracer, address, monkeypatch):
    monkeypatch.setattr(state_cache, "SAVE_AFTER_ANSWERS", 5)
    monkeypatch.setattr(predictor_module, "MAX_ANSWERS_IN_A_PASS", 30)
    rng, log = np.random.default_rng(0), school(students=4, seed=6).sort_values("timestamp")
    given = {student: [] for student in ("ann", "bob", "cy")}  # rows of `log`, as they arrived
    with closing(Store(address)) as store:
        workers = [predictor(tracer, store, cache_bytes) for cache_bytes in (0, 20_000, 1 << 20)]
        for _ in range(40):
            student = rng.choice(list(given)).item()
            if rng.random() < 0.08:
                store.erase(student)
                given[student] = []
            else:
                # Mostly the next answers; sometimes earlier ones, which are late or repeats.
                latest = max(given[student], default=0)
                first = rng.integers(latest + 1) if rng.random() < 0.3 else latest + rng.integers(1, 4)
                rows = range(first, min(first + rng.integers(1, 7), len(log)))
                store.append([submission(tracer, student, log.iloc[rows])])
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
                pd.testing.assert_frame_equal(mastery_table(tracer.fitted.catalogue, served.progress), batch)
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
        worker = predictor(tracer, store, 1 << 20)
        for n, (time, record, asks) in enumerate(arrivals):
            event = Event(f"q{n + 1}", (), n % 2, time * 60_000, record_id=record and f"{record}{n}")
            store.append([Submission("ann", [event])])
            if asks:
                [served] = worker.predict([Query("ann", ASKED)])
                replayed = Student.from_events(tracer.fitted, store.answers_of("ann")).predict(QUESTIONS[:3])
                np.testing.assert_allclose(served.probabilities[:3], replayed, atol=1e-4)


def test_a_long_history_is_replayed_once(tracer, address, monkeypatch):
    rows, read = school(students=4, seed=7).sort_values("timestamp"), []
    answers_after = Transaction.answers_after

    def counted(self, revisions):
        found = answers_after(self, revisions)
        read.append(sum(map(len, found.values())))
        return found

    monkeypatch.setattr(Transaction, "answers_after", counted)
    with closing(Store(address)) as store:
        assert len(rows) > state_cache.SAVE_AFTER_ANSWERS + 2
        store.append([submission(tracer, "ann", rows[:-3])])
        first = predictor(tracer, store, 1 << 20)
        first.predict([Query("ann", ASKED)] * 3)
        first.save_states()
        restarted = predictor(tracer, store, 1 << 20)
        # Two answers change places on their way. Then a third, which belongs before both, comes late.
        for arrived in ([-1, -2], [-3]):
            store.append([submission(tracer, "ann", rows.iloc[arrived])])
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
                return [count for *_, count in transaction.unsaved_answers(fingerprint(tracer.fitted), 0, 9)]

        store.append([submission(tracer, student, rows[:length]) for student, length in lengths.items()])
        warmer = warming.Warmer(SimpleNamespace(fitted=tracer.fitted), store)
        warmer.warm(lambda: unsaved()[0] > 0)  # as if a request came after the first student
        assert unsaved() == [0, 3, warming.LONG_HISTORY]
        warmer.warm(lambda: True)
        assert unsaved() == [0, 3, 0]
        [served] = predictor(tracer, store, 0).predict([Query("ann", ASKED)])
    np.testing.assert_allclose(served.probabilities, batch_prediction(tracer, rows), atol=1e-4)


def test_memory_is_bounded_however_many_students_there_are(tracer, tmp_path):
    rows, limit = school(students=1, seed=8), 200_000
    with closing(Store(str(tmp_path / "students.db"))) as store:
        events = submission(tracer, "", rows).events
        store.append([Submission(f"s{n}", events) for n in range(400)])
        worker = predictor(tracer, store, limit)
        states = [p.state for p in worker.predict([Query(f"s{n}", ASKED) for n in range(400)])]
    assert sum(state.nbytes for state in states) > 3 * limit
    assert limit / 2 < worker.cache.nbytes <= limit
