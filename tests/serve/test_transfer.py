"""The loop from a log, through the store and its export, to a new model."""

import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import goodfast
from goodfast.cli import app
from goodfast.data.events import Event
from goodfast.errors import DataError, OutputError, StoreError
from goodfast.serve import transfer
from goodfast.serve.store import Store, Submission
from tests.serve.school import school

NOON = 1_700_000_000_000.0


def store_command(*arguments):
    CliRunner().invoke(app, ["store", *map(str, arguments)], catch_exceptions=False)


def stored(address, student):
    with closing(Store(address, create=False)) as store:
        return store.answers_of(student)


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
        store.append(
            [Submission("ann", [drill, drill, drill, late, *together]), Submission("@bob", [untimed])]
        )

    store_command("export", first, "--out", out := tmp_path / f"out.{suffix}")
    store_command("import", address, out)
    assert repr(stored(address, "ann")) == repr([late, drill, drill, drill, *together[::-1]])
    assert repr(stored(address, "@bob")) == repr([untimed])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_export_of_bare_answers_predicts_as_the_service_does(tracer, tmp_path, suffix):
    events = [Event(f"q{n % 3 + 1}", (), n % 2) for n in range(7)]
    with closing(Store(str(tmp_path / "students.db"))) as store:
        store.append([Submission("ann", events)])
        transfer.export_log(store, out := tmp_path / f"out.{suffix}")
    live = goodfast.Student.from_events(tracer.fitted, events[:-1]).predict([events[-1].question])
    np.testing.assert_allclose(tracer.predict_proba(out)[-1:], live, atol=1e-4)


def test_a_feature_that_changed_its_kind_is_exported_as_text(tmp_path):
    with closing(Store(str(tmp_path / "students.db"))) as store:
        for student, levels in {"ann": (1.0, 2.5), "bob": (3.0, "top")}.items():
            events = [Event("q1", (), 1, NOON, 1.0, features={"level": level}) for level in levels]
            store.append([Submission(student, events)])
        transfer.export_log(store, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").level.tolist() == ["1", "2.5", "3", "top"]


def test_importing_twice_does_not_double_a_history(address, tmp_path):
    def write(text):
        (tmp_path / "log.csv").write_text(text)
        return tmp_path / "log.csv"

    named = write("user_id,question_id,correct,record_id\nbob,q1,1,a\nbob,q2,0,b\n")
    store_command("import", address, named)
    store_command("import", address, named)
    assert [event.record_id for event in stored(address, "bob")] == ["a", "b"]

    unnamed = write("user_id,question_id,correct\nann,q1,1\nann,q2,1\nann,q3,\nbob,q3,0\n")
    with pytest.raises(DataError, match=r"'bob'.*--append"):
        store_command("import", address, unnamed)
    assert stored(address, "ann") is None
    store_command("import", address, unnamed, "--append")
    assert [len(stored(address, student)) for student in ("ann", "bob")] == [2, 3]


def test_an_export_that_would_do_harm_is_refused(tmp_path):
    address = str(tmp_path / "students.db")
    with closing(Store(address)) as store:
        with pytest.raises(StoreError, match="no answers"):
            transfer.export_log(store, tmp_path / "out.csv")
        store.append([Submission("ann", [Event("q1", ("a;b",), 1, NOON, 1.0)])])
        with pytest.raises(OutputError, match="parquet"):
            transfer.export_log(store, tmp_path / "out.csv")
        for own_file in (address, f"{address}-wal"):
            with pytest.raises(OutputError, match="would change the input"):
                transfer.export_log(store, own_file)
    assert len(stored(address, "ann")) == 1


def test_the_manuals_nightly_job_promotes_a_better_model(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "ANSWERS_AT_ONCE", 1000)
    manual = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
    job = re.search(r"## The nightly job\s+```sh\n(.*?)```", manual, re.DOTALL)[1]
    assert len(job.splitlines()) == 5

    rows = school(students=60)
    yesterday = rows.groupby("user_id").head(12)
    for name, log in {"model": yesterday[: 12 * 3], "candidate": yesterday}.items():
        goodfast.KnowledgeTracer("irt", progress=False).fit(log).save(tmp_path / name)
    candidate = shutil.copy(tmp_path / "candidate" / "model.json", tmp_path / "candidate.json")
    with closing(Store(str(tmp_path / "students.db"))) as store:
        transfer.import_log(store, goodfast.read_log(rows))

    program = 'goodfast() { "$PYTHON" -m goodfast "$@"; }\n'
    subprocess.run(
        ["bash", "-ec", program + job], cwd=tmp_path, env=os.environ | {"PYTHON": sys.executable}, check=True
    )
    assert (tmp_path / "model" / "model.json").read_bytes() == candidate.read_bytes()
    assert (tmp_path / "candidate" / "model.json").read_bytes() != candidate.read_bytes()
