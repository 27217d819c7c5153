import errno
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.checkpoint import folder as model_folder
from goodfast.errors import ArgumentError, ModelFileError, OutputError
from goodfast.training.resume import SavedRun

LOG = simulate(30, 10)
OPTIONS = {"backbone": "dkt", "d_model": 8, "epochs": 4, "device": "cpu", "progress": False}
SAVED_MODELS = Path(__file__).parent.parent / "saved_models"


@pytest.fixture(scope="module")
def unbroken():
    return KnowledgeTracer(**OPTIONS).fit(LOG)


@pytest.fixture
def saved(unbroken, tmp_path):
    unbroken.save(tmp_path / "model")
    return tmp_path / "model"


def break_write(monkeypatch, number, error):
    """Fail half-way through one of the tensor files. Each epoch writes three."""
    write, calls = Path.write_bytes, iter(range(1, 100))

    def failing(path, data):
        if next(calls) == number:
            write(path, data[:100])
            raise error
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", failing)


def assert_resumes(folder, unbroken, epochs_done):
    assert len(KnowledgeTracer.load(folder).history_) == epochs_done
    resumed = KnowledgeTracer(**OPTIONS).fit(LOG, out=folder, resume=True)
    assert resumed.history_["loss"].tolist() == unbroken.history_["loss"].tolist()
    assert (
        KnowledgeTracer.load(folder, device="cpu").predict_proba(LOG) == unbroken.predict_proba(LOG)
    ).all()
    assert sorted(file.name[:6] for file in folder.iterdir()) == [".goodf", "model.", "record", "weight"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), OutputError)],
)
@pytest.mark.parametrize("write", [7, 9])
def test_an_interrupted_run_loads_and_resumes_to_the_same_model(
    unbroken, tmp_path, monkeypatch, error, raised, write
):
    break_write(monkeypatch, write, error)
    with pytest.raises(raised):
        KnowledgeTracer(**OPTIONS).fit(LOG, out=tmp_path)
    with pytest.raises(OutputError, match="--resume"):
        KnowledgeTracer(**OPTIONS).fit(LOG, out=tmp_path)
    assert_resumes(tmp_path, unbroken, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_while_it_writes_resumes_to_the_same_model(unbroken, tmp_path):
    program = f"""
import os, pathlib, signal, torch, goodfast
torch.set_num_threads(1)
write, calls = pathlib.Path.write_text, iter(range(1, 9))
pathlib.Path.write_text = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 2 else write(*a)
goodfast.KnowledgeTracer(**{OPTIONS}).fit(goodfast.simulate(30, 10), out={str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert_resumes(tmp_path, unbroken, 1)


def test_resuming_needs_the_same_log_and_settings_and_leaves_a_finished_run_alone(tmp_path):
    KnowledgeTracer(**OPTIONS).fit(LOG, out=tmp_path)
    manifest = (tmp_path / "model.json").read_bytes()
    with pytest.raises(ArgumentError, match="seed was 0"):
        KnowledgeTracer(**OPTIONS, seed=1).fit(LOG, out=tmp_path, resume=True)
    with pytest.raises(ArgumentError, match="another log"):
        KnowledgeTracer(**OPTIONS).fit(LOG[1:], out=tmp_path, resume=True)
    assert len(KnowledgeTracer(**OPTIONS).fit(LOG, out=tmp_path, resume=True).history_) == 4
    assert (tmp_path / "model.json").read_bytes() == manifest


def test_nothing_is_overwritten_unless_asked(unbroken, saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path, why in {saved: "a model", tmp_path: "other files", tmp_path / "notes.txt": "a file"}.items():
        with pytest.raises(OutputError, match=why):
            unbroken.save(path)
        with pytest.raises(OutputError, match=why):
            KnowledgeTracer(**OPTIONS).fit(LOG, out=path)
    unbroken.save(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine" and KnowledgeTracer.load(tmp_path).backbone == "dkt"


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("weights*", lambda data: data[:-5], "truncated"),
        ("weights*", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "altered"),
        ("weights*", None, "Cannot read"),
        ("model.json", lambda data: data[:-5], "damaged"),
        ("model.json", lambda data: b"[]", "damaged"),
        ("model.json", lambda data: data.replace(b'"dkt"', b'"akt"'), "altered"),
        (
            "model.json",
            lambda data: json.dumps(json.loads(data) | {"format_version": 99}).encode(),
            "Upgrade",
        ),
        ("model.json", lambda data: b"[" * 100_000, "damaged"),
        ("record*", lambda data: data[:-5], "truncated"),
        ("model.json", None, "No model"),
    ],
)
def test_a_damaged_model_gets_a_clear_error(saved, pattern, damage, message):
    file = next(saved.glob(pattern))
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(ModelFileError, match=message):
        KnowledgeTracer.load(saved)


def test_a_saved_model_holds_no_student_id_and_no_device(saved):
    text = (saved / "model.json").read_text()
    assert '"s1"' not in text and "cpu" not in text


@pytest.mark.parametrize("version", sorted(int(path.name) for path in SAVED_MODELS.iterdir()))
def test_a_model_of_each_format_version_predicts_as_it_did(version):
    folders = sorted((SAVED_MODELS / str(version)).glob("*/"))
    expected = pd.read_csv(SAVED_MODELS / str(version) / "predictions.csv")
    assert folders
    for folder in folders:
        tracer = KnowledgeTracer.load(folder, device="cpu")
        np.testing.assert_allclose(tracer.predict_proba(expected), expected[folder.name], atol=1e-4)
        assert tracer.evaluate(expected)["left_out"] > 0


def test_a_model_of_format_version_1_loses_its_hashes_of_marks_when_saved_again(tmp_path):
    log = pd.read_csv(SAVED_MODELS / "1" / "predictions.csv")
    old = KnowledgeTracer.load(SAVED_MODELS / "1" / "das3h")
    old.save(tmp_path)
    kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    hashes = model_folder.read(SAVED_MODELS / "1" / "das3h").weights["ledger"][:, [0, 2, 5, 6, 7]]
    assert not any(value.tobytes() in kept for value in hashes.ravel())
    new = KnowledgeTracer.load(tmp_path)
    assert new.evaluate(log)["left_out"] == old.evaluate(log.assign(correct=1 - log.correct))["left_out"]
    assert new.fitted.fingerprint == old.fitted.fingerprint


def test_the_fingerprint_follows_the_weights_alone(unbroken, saved):
    loaded = KnowledgeTracer.load(saved, backend="reference")
    loaded.forget("s1")
    assert loaded.fitted.fingerprint == unbroken.fitted.fingerprint
    assert KnowledgeTracer(**OPTIONS | {"epochs": 1}).fit(LOG).fitted.fingerprint != loaded.fitted.fingerprint


def test_savers_take_turns_and_every_load_sees_one_whole_model(tmp_path):
    models = [KnowledgeTracer(name).fit(LOG) for name in ("pfa", "irt")]
    models[0].save(tmp_path)
    with ThreadPoolExecutor(2) as threads:
        saves = [threads.submit(model.save, tmp_path, overwrite=True) for model in models * 15]
        seen = {KnowledgeTracer.load(tmp_path).fitted.fingerprint}
        while not all(save.done() for save in saves):
            seen.add(KnowledgeTracer.load(tmp_path).fitted.fingerprint)
    assert [save.exception() for save in saves] == [None] * 30
    assert seen <= {model.fitted.fingerprint for model in models}


def test_a_load_that_a_save_overtakes_gives_the_newer_model(saved, monkeypatch):
    newer, manifest = KnowledgeTracer("pfa").fit(LOG), model_folder._manifest

    def overtaken(folder):
        monkeypatch.undo()
        content = manifest(folder)
        newer.save(saved, overwrite=True)
        return content

    monkeypatch.setattr(model_folder, "_manifest", overtaken)
    assert KnowledgeTracer.load(saved).backbone == "pfa"


def test_a_run_keeps_its_folder_to_itself_until_it_ends(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(model_folder, "LOCK_WAIT_SECONDS", 0)

    def intrude(figures):
        with pytest.raises(OutputError, match="another run"):
            unbroken.save(tmp_path, overwrite=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        KnowledgeTracer(**OPTIONS).fit(LOG, out=tmp_path, callbacks=[intrude])
    unbroken.save(tmp_path, overwrite=True)


def test_a_run_does_not_replace_a_model_that_was_saved_after_it_began(unbroken, tmp_path):
    run = SavedRun(tmp_path, unbroken.settings, resume=False, overwrite=False)
    KnowledgeTracer("pfa").fit(LOG).save(tmp_path)
    with closing(run), pytest.raises(OutputError, match="already holds"):
        run.save(unbroken.fitted)
