"""`python -m bench.gpu`, with small parts of its own."""

import json
import subprocess
import sys

import pytest

from bench import gpu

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
    "fails": "def test(): assert 1 == 2",
    "passes": "def test(): assert 1 == 1",
}


@pytest.fixture
def choose_parts(tmp_path, monkeypatch):
    def choose(**limits):
        for name in limits:
            (tmp_path / f"test_{name}.py").write_text(PROGRAMS[name])
        chosen = [gpu.Part(name, limit, [f"test_{name}.py"]) for name, limit in limits.items()]
        monkeypatch.setattr(gpu, "parts", lambda: chosen)

    monkeypatch.setattr(gpu, "ROOT", tmp_path)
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
    choose_parts(crashes=60, fails=60)
    assert gpu.main(["--out", str(out)]) == 1
    assert "assert 1 == 2" in (out / "fails.log").read_text()

    choose_parts(crashes=60, fails=60, passes=60)
    (tmp_path / "test_fails.py").write_text(PROGRAMS["passes"])
    gpu.main(["--out", str(out)])
    assert outcomes(out) == {"crashes": "crashed", "fails": "failed", "passes": "passed"}
    gpu.main(["--out", str(out), "--only", "fails"])
    assert outcomes(out)["fails"] == "passed"


def test_a_part_that_runs_out_of_time_keeps_what_it_measured(choose_parts, tmp_path, monkeypatch):
    wait, log = subprocess.Popen.wait, tmp_path / "measures.log"

    def time_is_up_once_a_test_has_passed(process, timeout=None):
        if timeout != 123:
            return wait(process, timeout)
        while not log.read_text().startswith("."):
            with pytest.raises(subprocess.TimeoutExpired):
                wait(process, 0.1)
        raise subprocess.TimeoutExpired(process.args, timeout)

    choose_parts(measures=123)
    monkeypatch.setattr(subprocess.Popen, "wait", time_is_up_once_a_test_has_passed)
    monkeypatch.setattr(gpu, "SECONDS_TO_REPORT", 60)
    assert gpu.main(["--out", str(tmp_path)]) == 1
    assert outcomes(tmp_path) == {"measures": "timed out"}
    assert "### Sums" in (tmp_path / "results.md").read_text()


@pytest.mark.parametrize("text", ['{"machine": {"gpu": "another"}, "parts": {}}', "[1]", "not JSON"])
def test_results_from_elsewhere_are_left_alone(tmp_path, text, capsys):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(SystemExit):
        gpu.main(["--out", str(tmp_path)])
    assert "--out." in capsys.readouterr().err and (tmp_path / "results.json").read_text() == text


def test_every_real_part_names_tests_that_exist():
    paths = {word for part in gpu.parts() for word in part.selection if word.startswith(("bench/", "tests"))}
    assert all((gpu.ROOT / path.partition("::")[0]).exists() for path in paths)
    benchmarks = [path for path in paths if path.startswith("bench/")]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *benchmarks]
    collected = subprocess.check_output(command, cwd=gpu.ROOT, text=True)
    assert all(f"test_goodfast[{shape.id}-auto]" in collected for shape in gpu.SHAPES)
