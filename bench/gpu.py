"""`python -m bench.gpu --out DIR`: all that needs a GPU, with the most valuable parts first.

Each part has its own process and time limit. After each, DIR/results.json and DIR/results.md are brought up
to date, and the same command goes on from the first part that has no result.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bench import hardware, table
from bench.main_log import ASSIST09
from bench.shapes import SHAPES

ROOT = Path(__file__).parents[1]
DATA_FOLDERS = ROOT / "shared" / "data", ROOT.parent / "shared" / "data"  # tried if none is named
SECONDS_TO_REPORT = 10  # for a part that is told to stop
SAMPLER_TESTS = [f"tests/good/test_{name}.py" for name in ("one_launch", "fused", "graph")] + ["tests/csrc"]
KERNEL_TESTS = ["tests/kernels", "tests/ops"]
NO_GPU_NEEDED = "--ignore=tests/kernels/test_compile.py"  # it compiles for absent cards, which is slow
SANITIZER = "compute-sanitizer"


class Part(NamedTuple):
    """One run of pytest."""

    name: str
    seconds: float  # its time limit
    selection: list[str]  # pytest's arguments
    sanitized: bool = False


def parts() -> list[Part]:
    """Every part, in the order in which they run."""
    training = "bench/test_training.py"
    already_run = [f"--ignore={path}" for path in SAMPLER_TESTS + KERNEL_TESTS]
    memory_tests = ["tests/kernels", "tests/good/test_one_launch.py", NO_GPU_NEEDED]
    # Most of a test's time on a GPU goes into compiling, which several processes can share out.
    workers = ["-n", "4"] if hardware.ON_GPU else []
    return [
        Part("sampler-tests", 300, [*SAMPLER_TESTS, *workers]),
        Part("kernel-tests", 300, [*KERNEL_TESTS, NO_GPU_NEEDED, *workers]),
        *(
            Part(f"main-job-{side}", 240, [f"bench/test_main_job.py::test_main_job[{side}]"])
            for side in ("tuned", "reference")
        ),
        *(Part(f"sampler-{shape.id}", 180, ["bench/test_samplers.py", "-k", shape.id]) for shape in SHAPES),
        Part("training-step", 300, [f"{training}::test_step", f"{training}::test_step_baseline"]),
        Part("training-epoch", 180, [f"{training}::test_epoch", "-k", "akt and not sakt"]),
        Part("other-tests", 540, ["tests", *already_run, *workers]),
        Part("sanitizer", 540, memory_tests, sanitized=True),
    ]


def run_part(part: Part, out: Path) -> dict:
    """Run one part, with its output in `out`/NAME.log. Returns its entry of results.json."""
    report, environment = out / f"{part.name}.json", dict(os.environ)
    command = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", *part.selection]
    command.append(f"--benchmark-json={report}")
    if part.sanitized:
        if not (hardware.ON_GPU and shutil.which(SANITIZER)):
            return {"outcome": "skipped", "seconds": 0, "summary": f"it needs a GPU and {SANITIZER}"}
        command = [SANITIZER, "--error-exitcode=1", *command]
        # Otherwise a stray access would usually land inside one of the allocator's large blocks.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        command += ["-k", "not captured"]  # a CUDA graph needs that allocator

    log, start = out / f"{part.name}.log", time.monotonic()
    with log.open("w") as output:
        outcome = _run_within(part.seconds, command, environment, output)
    lines = log.read_text(errors="replace").strip().splitlines()
    result = {"outcome": outcome, "seconds": round(time.monotonic() - start), "summary": "".join(lines[-1:])}
    with suppress(OSError, ValueError):  # tests leave this file empty, and so does a crash
        result["report"] = _without_samples(json.loads(report.read_text()))
    report.unlink(missing_ok=True)
    return result


def _run_within(seconds: float, command: list[str], environment: dict[str, str], output) -> str:
    """The outcome of `command`. No process that it started is left to hold the GPU."""
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        # A job that a shell runs in the background ignores interrupts, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        status = process.wait(seconds)
        return "passed" if status == 0 else "failed" if status > 0 else "crashed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # pytest then reports what it has finished
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_REPORT)
        return "timed out"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _without_samples(report: dict) -> dict:
    for benchmark in report["benchmarks"]:
        benchmark["stats"].pop("data", None)
    return report


def markdown(results: dict) -> str:
    """Each part's outcome, then the manual's tables of all that has been measured."""
    rows = ["| Part | Outcome | Seconds | Last line |", "|---|---|---:|---|"]
    for name, result in results["parts"].items():
        summary = result["summary"].replace("|", "\\|")
        rows.append(f"| {name} | {result['outcome']} | {result['seconds']} | {summary} |")
    sections = ["\n".join(rows)]
    if reports := [result["report"] for result in results["parts"].values() if "report" in result]:
        benchmarks = [benchmark for report in reports for benchmark in report["benchmarks"]]
        sections.append(table.markdown(reports[0] | {"benchmarks": benchmarks}))
    return "\n\n".join(sections) + "\n"


def save(results: dict, out: Path) -> None:
    """Replace both result files. Each is whole at every moment."""
    for name, text in (("results.json", json.dumps(results, indent=1)), ("results.md", markdown(results))):
        draft = out / f"{name}.draft"
        draft.write_text(text, encoding="utf-8")
        draft.replace(out / name)


def find_data() -> None:
    """Point GOODFAST_DATA at a folder that holds ASSIST09, unless it is set already."""
    for folder in DATA_FOLDERS:
        if (folder / ASSIST09).is_file():
            os.environ.setdefault("GOODFAST_DATA", str(folder))


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status: 1 if any part has failed, crashed or timed out."""
    every = parts()
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results and logs")
    parser.add_argument(
        "--only", nargs="+", choices=[part.name for part in every], help="run these, even if they have run"
    )
    parser.add_argument("--patience", type=float, default=1, help="multiplies every time limit")
    options = parser.parse_args(arguments)
    out, machine = options.out.resolve(), hardware.describe()
    try:
        out.mkdir(parents=True, exist_ok=True)
        saved = out / "results.json"
        results = json.loads(saved.read_text()) if saved.exists() else {"machine": machine, "parts": {}}
        if results["machine"] != machine:
            parser.error(f"{out} holds results from another setup, {results['machine']}. Choose a new --out.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{out} cannot hold the results ({error!r}). Choose another --out.")

    find_data()
    print(f"Running on {machine['gpu'] or 'the CPU, since there is no GPU'}.", flush=True)
    for part in every:
        if part.name in options.only if options.only else part.name not in results["parts"]:
            result = run_part(part._replace(seconds=part.seconds * options.patience), out)
            results["parts"][part.name] = result
            save(results, out)
            print(f"{part.name}: {result['outcome']} ({result['summary']})", flush=True)
    print(f"The tables are in {out / 'results.md'}.")
    return int(any(result["outcome"] not in ("passed", "skipped") for result in results["parts"].values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running part is stopped too
    sys.exit(main())
