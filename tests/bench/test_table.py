"""The `measure` fixture's JSON, through the command that turns it into tables."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench.table import figure, markdown

ROOT = Path(__file__).parents[2]
MACHINE = {
    "cpu": {"brand_raw": "Some CPU"},
    "python_version": "3.12.1",
    "goodfast": {"gpu": "Some GPU", "threads": 2, "torch": "2.11.0"},
}
BENCHMARKS = """
def wrong(result):
    raise AssertionError(f"{result} is wrong")

def test_right(measure):
    measure(lambda: 2, group="Sums", contender="right", answers=5, base=True, check=lambda r: r / 8, rounds=2)

def test_wrong(measure):
    measure(lambda: 3, group="Sums", contender="wrong", answers=5, check=wrong)
"""


def python(*arguments):
    # pytest-benchmark writes nothing if it believes that it is one of several workers.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, encoding="utf-8")


def result(group, name, median, **info):
    return {"group": group, "name": name, "stats": {"median": median}, "extra_info": info}


def test_each_group_is_a_table_with_ratios_to_its_own_base():
    ours = {"answers": 100, "peak_bytes": 3 * 2**20, "first_call_s": 1.5, "error": 6e-4}
    benchmarks = [
        result("A", "test_a", 0.002, contender="ours", **ours),
        result("B", "test_b", 4.0),
        result("A", "test_c", 0.010, contender="theirs", answers=100, base=True, peak_bytes=0),
    ]
    assert markdown({"machine_info": MACHINE, "benchmarks": benchmarks}).splitlines() == [
        "Measured on Some GPU, with Some CPU (torch threads: 2). Python 3.12.1, torch 2.11.0.",
        "",
        "### A",
        "",
        "|  | Median, ms | Answers a second | Speed-up | Peak memory, MiB | First call, s | Error |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
        "| ours | 2.00 | 50,000 | 5.00× | 3.00 | 1.50 | 6.0e-04 |",
        "| theirs | 10.0 | 10,000 | 1.00× | 0 | – | – |",
        "",
        "### B",
        "",
        "|  | Median, ms |",
        "| --- | ---: |",
        "| test_b | 4,000 |",
    ]


@pytest.mark.parametrize(("value", "text"), [(0.012345, "0.0123"), (9.996, "10.0"), (1234567, "1,230,000")])
def test_figures_keep_three_digits(value, text):
    assert figure(value) == text


def test_only_a_result_that_passed_its_check_reaches_the_table(tmp_path):
    suite, report = tmp_path / "test_sums.py", tmp_path / "out.json"
    suite.write_text(BENCHMARKS)
    options = ["-p", "bench.conftest", "-p", "no:cacheprovider", f"--benchmark-json={report}"]
    assert "1 failed, 1 passed" in python("-m", "pytest", suite, *options).stdout
    printed = python("-m", "bench.table", report).stdout
    assert json.loads(report.read_text())["machine_info"]["goodfast"]["torch"] in printed
    (row,) = [line for line in printed.splitlines() if "×" in line]
    assert row.startswith("| right |")
    assert row.endswith("| 2.5e-01 |")


@pytest.mark.parametrize(
    ("content", "said"), [(None, "cannot read"), ("", "not a report"), ("[]", "not a report")]
)
def test_a_bad_file_gets_a_message(tmp_path, content, said):
    if content is not None:
        (tmp_path / "out.json").write_text(content)
    finished = python("-m", "bench.table", tmp_path / "out.json")
    assert finished.returncode == 2
    assert said in finished.stderr
