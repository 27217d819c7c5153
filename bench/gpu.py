"""`python -m bench.gpu --out DIR`: as much of all that needs a GPU as fits into a short visit.

Checks and compiling run side by side, and then each timing runs alone. DIR/results.json and DIR/logs.zip are
brought up to date after each part, and the same command goes on with the parts that have not finished.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bench import gpu_process, hardware, table
from bench.gpu_parts import Part, parts
from bench.gpu_process import ROOT, Running, why_skipped
from bench.main_log import ASSIST09
from goodfast.cores import available_cores

DATA_FOLDERS = ROOT / "shared" / "data", ROOT.parent / "shared" / "data"  # tried if none is named
CHECKING_SHARE = 0.45  # of a visit, at most, if there are timings to make too
SECONDS_TO_START = 10  # with less time left than this, no part is begun
THREADS_A_PART = 2  # while parts run side by side
WARM_UP = "-warm-up"  # ends the name of a timing's untimed run


def visit(chosen: list[Part], logs: Path, seconds: float) -> Iterator[tuple[str, dict]]:
    """Run as many of these parts as `seconds` allow. Yields each one's name and result as it ends."""
    start = time.monotonic()
    end = start + seconds - gpu_process.SECONDS_TO_REPORT
    together = [part for part in chosen if part.kind == "check"]
    alone = [part for part in chosen if part.kind != "check"]
    slots = max(available_cores() * 3 // 4, 1)
    if together and slots > 1:
        together += [
            part._replace(name=part.name + WARM_UP, selection=[*part.selection, "--benchmark-disable"])
            for part in alone
            if part.kind == "timing"
        ]
    checked_by = start + CHECKING_SHARE * (end - start) if alone else end
    for name, result in _run(together, logs, checked_by, slots, THREADS_A_PART):
        if not name.endswith(WARM_UP):  # whatever went wrong there will go wrong again when it is timed
            yield name, result
    yield from _run(alone, logs, end, slots=1)


def _run(
    chosen: list[Part], logs: Path, latest: float, slots: int, threads: int | None = None
) -> Iterator[tuple[str, dict]]:
    waiting, running = list(chosen), []
    try:
        while running or (waiting and time.monotonic() + SECONDS_TO_START < latest):
            if waiting and len(running) < slots and time.monotonic() + SECONDS_TO_START < latest:
                part = waiting.pop(0)
                if reason := why_skipped(part):
                    yield part.name, {"outcome": "skipped", "seconds": 0, "summary": reason}
                else:
                    running.append(Running(part, logs, latest, threads))
                continue
            time.sleep(0.1)
            for each in list(running):
                if result := each.result():
                    running.remove(each)
                    yield each.part.name, result
    finally:
        for each in running:
            each.end()


def save(results: dict, logs: Path, out: Path) -> None:
    """Replace both files. Each is whole at every moment."""
    draft = out / "draft"
    draft.write_text(json.dumps(results, indent=1), encoding="utf-8")
    draft.replace(out / "results.json")
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for log in sorted(logs.glob("*.log")):
            archive.write(log, log.name)
    draft.replace(out / "logs.zip")


def find_data() -> None:
    """Point GOODFAST_DATA at a folder that holds ASSIST09, unless it is set already."""
    for folder in DATA_FOLDERS:
        if (folder / ASSIST09).is_file():
            os.environ.setdefault("GOODFAST_DATA", str(folder))


def _parser(every: list[Part]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for results.json and logs.zip")
    parser.add_argument("--minutes", type=float, default=9, help="how long this run may take (default: 9)")
    parser.add_argument(
        "--only", nargs="+", choices=[part.name for part in every], help="run these, even if they have run"
    )
    parser.add_argument("--patience", type=float, default=1, help="multiplies each part's own time limit")
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status: 1 if any part has failed, crashed or overrun its own time limit."""
    every = parts()
    parser = _parser(every)
    options = parser.parse_args(arguments)
    if not (options.minutes > 0 and options.patience > 0):
        parser.error("--minutes and --patience must be above 0.")
    out, machine = options.out.resolve(), hardware.describe()

    with tempfile.TemporaryDirectory() as folder:
        logs, saved = Path(folder), out / "results.json"
        try:
            out.mkdir(parents=True, exist_ok=True)
            results = json.loads(saved.read_text()) if saved.exists() else {"machine": machine, "parts": {}}
            if results["machine"] != machine:
                parser.error(
                    f"{out} holds results from another setup, {results['machine']}. Choose a new --out."
                )
            if (out / "logs.zip").exists():
                with zipfile.ZipFile(out / "logs.zip") as archive:
                    archive.extractall(logs)
        except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            parser.error(f"{out} cannot hold the results ({error!r}). Choose another --out.")

        def left() -> list[str]:
            ended = {name for name, result in results["parts"].items() if result["outcome"] != "unfinished"}
            return [part.name for part in every if part.name not in ended]

        find_data()
        print(f"Running on {machine['gpu'] or 'the CPU, since there is no GPU'}.", flush=True)
        names = options.only or left()
        chosen = [p._replace(seconds=p.seconds * options.patience) for p in every if p.name in names]
        for name, result in visit(chosen, logs, 60 * options.minutes):
            results["parts"][name] = result
            save(results, logs, out)
            print(f"{name}: {result['outcome']} ({result['summary']})", flush=True)
        save(results, logs, out)

    print(f"\n{table.of_parts(results)}\n")
    if left():
        print(f"Left for a later run: --only {' '.join(left())}")
    return int(
        any(part["outcome"] in ("failed", "crashed", "timed out") for part in results["parts"].values())
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running parts are stopped too
    sys.exit(main())
