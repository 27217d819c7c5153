"""`python -m bench.table out.json`: pytest-benchmark's JSON as the manual's Markdown tables."""

import argparse
import json
import math
from pathlib import Path

COLUMNS = ("", "Median, ms", "Answers a second", "Speed-up", "Peak memory, MiB", "First call, s", "Error")
MISSING = "–"


def figure(value):
    """Three significant digits, with no exponent."""
    if value is None:
        return MISSING
    if value == 0:
        return "0"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - math.floor(math.log10(rounded)), 0)}f}"


def hardware(machine):
    ours, cpu = machine.get("goodfast", {}), machine.get("cpu", {}).get("brand_raw", "an unknown CPU")
    if "threads" in ours:
        cpu += f" (torch threads: {ours['threads']})"
    where = f"{ours['gpu']}, with {cpu}" if ours.get("gpu") else f"{cpu}, with no GPU" if ours else cpu
    versions = {
        "Python": machine.get("python_version"),
        "torch": ours.get("torch"),
        "Triton": ours.get("triton"),
    }
    return f"Measured on {where}. " + ", ".join(f"{name} {v}" for name, v in versions.items() if v) + "."


def row(result, base):
    info, seconds = result["extra_info"], result["stats"]["median"]
    answers, peak, error = info.get("answers"), info.get("peak_bytes"), info.get("error")
    return (
        info.get("contender", result["name"]),
        figure(seconds * 1e3),
        figure(answers and answers / seconds),
        f"{figure(base['stats']['median'] / seconds)}×" if base else MISSING,
        figure(peak and peak / 2**20),
        figure(info.get("first_call_s")),
        MISSING if error is None else f"{error:.1e}",
    )


def table(results):
    """Columns that no row fills are left out."""
    base = next((result for result in results if result["extra_info"].get("base")), None)
    rows = [row(result, base) for result in results]
    kept = [n for n in range(len(COLUMNS)) if any(cells[n] != MISSING for cells in rows)]
    rule = ("---", *["---:"] * (len(COLUMNS) - 1))
    return "\n".join("| " + " | ".join(cells[n] for n in kept) + " |" for cells in (COLUMNS, rule, *rows))


def markdown(report):
    groups = {}
    for result in report["benchmarks"]:
        groups.setdefault(result["group"] or "Other", []).append(result)
    tables = (f"### {title}\n\n{table(results)}" for title, results in groups.items())
    return "\n\n".join([hardware(report["machine_info"]), *tables])


def of_parts(results):
    """From the results of `bench.gpu`: each part's outcome, then the tables of all that was measured."""
    rows = ["| Part | Outcome | Seconds | Last line |", "|---|---|---:|---|"]
    for name, result in results["parts"].items():
        summary = result["summary"].replace("|", "\\|")
        rows.append(f"| {name} | {result['outcome']} | {result['seconds']} | {summary} |")
    sections = ["\n".join(rows)]
    if reports := [result["report"] for result in results["parts"].values() if "report" in result]:
        benchmarks = [benchmark for report in reports for benchmark in report["benchmarks"]]
        sections.append(markdown(reports[0] | {"benchmarks": benchmarks}))
    return "\n\n".join(sections)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.table", description=__doc__)
    parser.add_argument(
        "json", type=Path, help="the file that `pytest bench --benchmark-json` or bench.gpu wrote"
    )
    path = parser.parse_args().json
    try:
        report = json.loads(path.read_text(encoding="utf-8"))
        print(of_parts(report) if "parts" in report else markdown(report))
    except OSError as error:
        parser.error(f"cannot read {path}: {error.strerror}")
    except (ValueError, KeyError, TypeError):
        parser.error(f"{path} is not a report from pytest-benchmark")


if __name__ == "__main__":
    main()
