"""`python -m bench.gpu`, with small parts of its own."""

import json
import zipfile
from importlib import import_module

import pytest

from bench import gpu, gpu_process
from bench.shapes import SHAPES

PROGRAMS = {
    "crashes": "import os\ndef test(): os.kill(os.getpid(), 9)",
    "measures": """
import time
def test_quick(benchmark):
    benchmark.group = "Sums"
    benchmark.pedantic(sum, [range(9)])
def test_endless():
    time.sleep(600)
""",
    "meets": """
import pathlib, time
def test():
    while not pathlib.Path("calls").exists():
        time.sleep(0.01)
    time.sleep(0.3)
    open("calls", "a").write("checked ")
""",
    "timed": "def test(benchmark): open('calls', 'a').write('warmed ' if benchmark.disabled else 'timed')",
    "fails": "def test(): assert 1 == 2",
    "passes": "def test(): assert 1 == 1",
}


@pytest.fixture
def choose_parts(tmp_path, monkeypatch):
    def choose(**kinds):
        for name in kinds:
            (tmp_path / f"test_{name}.py").write_text(PROGRAMS[name])
        chosen = [gpu.Part(name, 120, [f"test_{name}.py"], kind) for name, kind in kinds.items()]
        monkeypatch.setattr(gpu, "parts", lambda: chosen)

    monkeypatch.setattr(gpu_process, "ROOT", tmp_path)
    monkeypatch.setattr(gpu, "DATA_FOLDERS", ())
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it would switch the parts' benchmarks off
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_benchmark.plugin")
    return choose


def outcomes(out):
    return {
        name: part["outcome"]
        for name, part in json.loads((out / "results.json").read_text())["parts"].items()
    }


def test_a_crash_costs_one_part_and_a_second_run_goes_on(choose_parts, tmp_path):
    out = tmp_path / "out"
    choose_parts(crashes="alone", fails="alone")
    assert gpu.main(["--out", str(out)]) == 1

    choose_parts(crashes="alone", fails="alone", passes="alone")
    (tmp_path / "test_fails.py").write_text(PROGRAMS["passes"])
    gpu.main(["--out", str(out)])
    assert outcomes(out) == {"crashes": "crashed", "fails": "failed", "passes": "passed"}
    assert "assert 1 == 2" in zipfile.Path(out / "logs.zip", "fails.log").read_text()
    gpu.main(["--out", str(out), "--only", "fails"])
    assert outcomes(out)["fails"] == "passed"
    assert sorted(file.name for file in out.iterdir()) == ["logs.zip", "results.json"]


def test_compiling_runs_beside_the_checks_and_timing_after_them(choose_parts, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "available_cores", lambda: 4)
    choose_parts(timed="timing", meets="check")
    assert gpu.main(["--out", str(tmp_path)]) == 0
    assert (tmp_path / "calls").read_text() == "warmed checked timed"
    assert outcomes(tmp_path) == {"meets": "passed", "timed": "passed"}


@pytest.mark.parametrize(("minutes", "outcome"), [("9", "timed out"), ("1", "unfinished")])
def test_a_part_that_runs_out_of_time_keeps_what_it_measured(
    choose_parts, tmp_path, monkeypatch, capsys, minutes, outcome
):
    """Its own limit is two minutes. Here either limit is up once a test has passed."""
    monkeypatch.setattr(gpu.Running, "is_due", lambda running: running._log.read_text().startswith("."))
    choose_parts(measures="alone")
    assert gpu.main(["--out", str(tmp_path), "--minutes", minutes]) == (outcome == "timed out")
    assert outcomes(tmp_path) == {"measures": outcome}
    printed = capsys.readouterr().out
    assert "### Sums" in printed and ("later run: --only measures" in printed) == (outcome == "unfinished")


def test_the_minutes_bound_the_run_and_later_parts_wait(choose_parts, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "SECONDS_TO_START", 0)
    monkeypatch.setattr(gpu_process, "SECONDS_TO_REPORT", 0)
    choose_parts(measures="alone", passes="alone")
    assert gpu.main(["--out", str(tmp_path), "--minutes", "0.01"]) == 0
    assert outcomes(tmp_path) == {"measures": "unfinished"}
    assert "--only measures passes" in capsys.readouterr().out


@pytest.mark.parametrize("text", ['{"machine": {"gpu": "another"}, "parts": {}}', "[1]", "not JSON"])
def test_results_from_elsewhere_are_left_alone(tmp_path, text, capsys):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(SystemExit):
        gpu.main(["--out", str(tmp_path)])
    assert "--out." in capsys.readouterr().err and (tmp_path / "results.json").read_text() == text


def test_every_real_part_names_tests_that_exist():
    paths = {word for part in gpu.parts() for word in part.selection if word.startswith(("bench/", "tests"))}
    assert all((gpu.ROOT / path.partition("::")[0]).exists() for path in paths)
    for file, _, name in (path.partition("::") for path in paths if "::" in path):
        assert hasattr(import_module(file.removesuffix(".py").replace("/", ".")), name.partition("[")[0])
    assert {f"sampler-{shape.id}" for shape in SHAPES} <= {part.name for part in gpu.parts()}
    import_module("bench.test_samplers")
