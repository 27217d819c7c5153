"""Runs one part of `python -m bench.gpu` in a process of its own, within a time limit."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from bench import hardware
from bench.gpu_parts import Part

ROOT = Path(__file__).parents[1]
SECONDS_TO_REPORT = 10  # for a part that is told to stop
SANITIZER = "compute-sanitizer"


class Running:
    """A part that has started. Its output goes to `logs`/NAME.log.

    Args:
        latest: the `time.monotonic` at which the visit has no more time for it.
        threads: how many cores it may use, if not all.
    """

    def __init__(self, part: Part, logs: Path, latest: float, threads: int | None = None) -> None:
        self.part, self._start = part, time.monotonic()
        self._log, self._report = logs / f"{part.name}.log", logs / f"{part.name}.json"
        self._stop_at = min(self._start + part.seconds, latest)
        self._if_stopped = "unfinished" if self._stop_at == latest else "timed out"
        self._stopped = False
        command = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", *part.selection]
        environment = dict(os.environ)
        if "--benchmark-disable" not in command:
            command.append(f"--benchmark-json={self._report}")
        if threads:
            environment |= dict.fromkeys(("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), str(threads))
        if part.kind == "sanitized":
            command = [SANITIZER, "--error-exitcode=1", *command]
            # Otherwise a stray access would usually land inside one of the allocator's large blocks.
            environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        with self._log.open("w") as output:
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A job that a shell runs in the background ignores interrupts, and so would its children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def is_due(self) -> bool:
        """Whether its time is up."""
        return time.monotonic() >= self._stop_at

    def result(self) -> dict | None:
        """Its entry of results.json, or None while it runs. Asking is what stops it when it is due."""
        status = self._process.poll()
        if status is None and not self._stopped and self.is_due():
            os.killpg(self._process.pid, signal.SIGINT)  # pytest then reports what it has finished
            self._stopped, self._stop_at = True, time.monotonic() + SECONDS_TO_REPORT
        if status is None and not (self._stopped and time.monotonic() >= self._stop_at):
            return None
        self.end()
        if self._stopped:
            outcome = self._if_stopped
        else:
            outcome = "passed" if status == 0 else "failed" if status > 0 else "crashed"
        last_line = "".join(self._log.read_text(errors="replace").strip().splitlines()[-1:])
        result = {"outcome": outcome, "seconds": round(time.monotonic() - self._start), "summary": last_line}
        with suppress(OSError, ValueError):  # tests leave this file empty, and so does a crash
            result["report"] = _without_samples(json.loads(self._report.read_text()))
        self._report.unlink(missing_ok=True)
        return result

    def end(self) -> None:
        """Leave no process that it started to hold the GPU."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def why_skipped(part: Part) -> str | None:
    """The reason that this machine cannot run the part, or None."""
    if part.kind == "sanitized" and not (hardware.ON_GPU and shutil.which(SANITIZER)):
        return f"it needs a GPU and {SANITIZER}"
    return None


def _without_samples(report: dict) -> dict:
    for benchmark in report["benchmarks"]:
        benchmark["stats"].pop("data", None)
    return report
