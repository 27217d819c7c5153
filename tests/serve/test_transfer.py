"""The loop from a log, through the store and its export, to a new model."""

import logging
import math
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import goodfast
from goodfast.cli import app
from goodfast.data.events import Event
from goodfast.errors import DataError, OutputError, StoreError
from goodfast.serve import transfer
from goodfast.serve.store.answers import Submission
from goodfast.serve.store.database import Store
from tests.serve.running import in_process
from tests.serve.school import school
from tests.serve.stores import answers_of, append

NOON = 1_700_000_000_000.0


def store_command(*arguments):
    CliRunner().invoke(app, ["store", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(transfer, "ANSWERS_AT_ONCE", 2)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_export_predicts_as_the_imported_log_did(address, tmp_path, suffix):
    """The model remembers other columns, units and a pass mark, none of which apply to the export."""
    rows = school(students=8)
    own = rows.assign(
        correct=rows.correct * 50 + 30, timestamp=rows.timestamp / 1000, elapsed_ms=rows.elapsed_ms / 1000
    )
    own.rename(columns={"user_id": "who", "elapsed_ms": "took"}).to_csv(
        log := tmp_path / "own.csv", index=False
    )
    reading = {
        "columns": "user_id=who,elapsed_ms=took",
        "pass_mark": 60,
        "time_unit": "s",
        "elapsed_unit": "s",
    }
    tracer = goodfast.KnowledgeTracer(epochs=1, progress=False).fit(log, **reading)
    tracer.save(tmp_path / "model")

    store_command("import", address, log, "--model", tmp_path / "model")
    store_command("export", address, "--out", out := tmp_path / f"out.{suffix}")
    by_student = np.argsort(rows.user_id.to_numpy(), kind="stable")
    np.testing.assert_allclose(tracer.predict_proba(out), tracer.predict_proba(log)[by_student], atol=1e-5)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_export_moves_every_answer_to_another_store(address, tmp_path, suffix):
    drill = Event("q1", ("1_2",), 1, NOON, 900.0)
    late = Event("007", ("a", "b"), 0, NOON - 0.25, math.nan, "9", None, {"hints": 2.0})
    together = [Event(q, (), 1, NOON + 60_000, math.nan, r, "quiz") for q, r in (("=1+1", "8"), ("NA", "7"))]
    untimed = Event("q1", (), 0, math.nan, math.nan, None, None, {"mode": "test"})
    with closing(Store(first := str(tmp_path / "first.db"))) as store:
        append(
            store, Submission("ann", [drill, drill, drill, late, *together]), Submission("@bob", [untimed])
        )

    store_command("export", first, "--out", out := tmp_path / f"out.{suffix}")
    store_command("import", address, out)
    assert repr(answers_of(address, "ann")) == repr([late, drill, drill, drill, *together[::-1]])
    assert repr(answers_of(address, "@bob")) == repr([untimed])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_export_of_bare_answers_predicts_as_the_service_does(tracer, tmp_path, suffix):
    events = [Event(f"q{n % 3 + 1}", (), n % 2) for n in range(7)]
    with closing(Store(str(tmp_path / "students.db"))) as store:
        append(store, Submission("ann", events))
        transfer.export_log(store, out := tmp_path / f"out.{suffix}")
    live = goodfast.Student.from_events(tracer.fitted, events[:-1]).predict([events[-1].question])
    np.testing.assert_allclose(tracer.predict_proba(out)[-1:], live, atol=1e-4)


def test_a_feature_that_changed_its_kind_is_read_as_text(tmp_path):
    with closing(Store(str(tmp_path / "students.db"))) as store:
        for student, levels in {"ann": (1.0, 2.5), "bob": (3.0, "top")}.items():
            events = [Event("q1", (), 1, NOON, 1.0, features={"level": level}) for level in levels]
            append(store, Submission(student, events))
        transfer.export_log(store, tmp_path / "out.parquet")
    assert goodfast.read_log(tmp_path / "out.parquet", features=["level"]).extra["level"].tolist() == [
        "1",
        "2.5",
        "3",
        "top",
    ]


def test_importing_twice_does_not_double_a_history(address, tmp_path, caplog):
    caplog.set_level(logging.INFO, "goodfast")

    def write(text):
        (tmp_path / "log.csv").write_text(text)
        return tmp_path / "log.csv"

    named = write("user_id,question_id,correct,record_id\nbob,q1,1,a\nbob,q2,0,b\n")
    store_command("import", address, named)
    store_command("import", address, named)
    assert [event.record_id for event in answers_of(address, "bob")] == ["a", "b"]

    unnamed = write("user_id,question_id,correct\nann,q1,1\nann,q2,1\nann,q3,\nbob,q3,0\n")
    with pytest.raises(DataError, match="--append") as error:
        store_command("import", address, unnamed)
    assert "Stored 2" in caplog.text and "bob" not in f"{error.value}{caplog.text}"
    assert answers_of(address, "ann") is None
    store_command("import", address, unnamed, "--append")
    assert [len(answers_of(address, student)) for student in ("ann", "bob")] == [2, 3]


def test_an_export_that_would_do_harm_is_refused(tmp_path):
    address = str(tmp_path / "students.db")
    with closing(Store(address)) as store:
        with pytest.raises(StoreError, match="no answers"):
            transfer.export_log(store, tmp_path / "out.csv")
        append(store, Submission("ann", [Event("q1", ("a;b",), 1, NOON, 1.0)]))
        with pytest.raises(OutputError, match="parquet"):
            transfer.export_log(store, tmp_path / "out.csv")
        for own_file in (address, f"{address}-wal"):
            with pytest.raises(OutputError, match="would change the input"):
                transfer.export_log(store, own_file)
    assert len(answers_of(address, "ann")) == 1


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_moved_store_still_knows_its_repeats_voids_and_catalogue(model, tmp_path, suffix):
    posted = [
        {"question_id": "q1", "correct": 1, "timestamp": NOON + 7123.4567, "elapsed_ms": 0.1},
        {"question_id": "'=new", "correct": 0, "credit": 0.1, "record_id": 2, "features": {"correct": "007"}},
        {"question_id": "q2", "correct": 1, "record_id": 3, "concepts": ["own"]},
    ]
    with in_process(model, first := tmp_path / "first.db") as client:
        client.put("/questions", json={"question_id": "'=new", "concepts": ["surds"]}).raise_for_status()
        client.post("/students/ann/answers", json=posted).raise_for_status()
        client.patch("/answers", json={"user_id": "ann", "record_id": 3, "void": True}).raise_for_status()
        record = client.get("/students/ann").json()
    store_command("export", first, "--out", out := tmp_path / f"out.{suffix}")
    assert {"surds", "own"} < set(goodfast.read_log(out).concepts)  # q1's come from the model

    store_command("import", second := tmp_path / "second.db", out)
    with in_process(model, second) as client:
        assert client.get("/students/ann").json() == record
        assert client.get("/questions").json()["questions"][0]["concepts"] == ["surds"]
        receipt = client.post("/students/ann/answers", json=posted).json()
    assert receipt == {"stored": 0, "repeated": 3, "conflicting": 1}


def test_an_order_that_overrules_the_record_ids_keeps_them(tmp_path):
    log = pd.DataFrame({"user_id": "ann", "question_id": list("abcd"), "correct": 1})
    log.assign(record_id=[11, 13, 12, 14], order=range(4)).to_csv(tmp_path / "log.csv", index=False)
    store_command("import", tmp_path / "students.db", tmp_path / "log.csv")
    store_command("export", tmp_path / "students.db", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").record_id.tolist() == [11, 13, 12, 14]


def test_an_export_has_the_same_columns_however_many_features_there_are(tmp_path):
    events = [Event("q1", (), 1, features={f"clicked {n}": 1.0}) for n in range(50)]
    with closing(Store(str(tmp_path / "students.db"))) as store:
        append(store, Submission("ann", events))
        transfer.export_log(store, out := tmp_path / "out.parquet")
    assert len(pd.read_parquet(out).columns) == 12
    assert np.flatnonzero(goodfast.read_log(out, features=["clicked 7"]).extra["clicked 7"] == 1) == [7]


def test_a_model_whose_times_mark_the_start_reads_an_export(tmp_path):
    rows = school(students=6).sort_values(["user_id", "timestamp"])
    tracer = goodfast.KnowledgeTracer("irt", timestamps="start", progress=False).fit(rows)
    with closing(Store(str(tmp_path / "students.db"))) as store:
        transfer.import_log(store, tracer.read(rows))
        transfer.export_log(store, out := tmp_path / "out.parquet")
    np.testing.assert_allclose(tracer.predict_proba(out), tracer.predict_proba(rows), atol=1e-5)


def test_an_answer_with_too_many_concepts_from_an_earlier_store_leaves_the_export_readable(tmp_path):
    with closing(Store(str(tmp_path / "students.db"))) as store:
        append(store, Submission("ann", [Event("q1", tuple(sorted(map(str, range(65)))), 1)]))
        transfer.export_log(store, tmp_path / "out.parquet")
    assert len(goodfast.read_log(tmp_path / "out.parquet").concepts) == 64
