"""`reproduce`: the experiments of the GOOD and TBKT papers, on any logs."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from goodfast.checkpoint.record import fingerprint
from goodfast.data.log import Log
from goodfast.data.splits import PROTOCOLS, tested_in_fold, under_protocol
from goodfast.errors import ArgumentError, DataError, OutputError, require_choice
from goodfast.evaluation.cross_validation import choose_folds
from goodfast.experiments import figures, tables
from goodfast.experiments.parts import PARTS, Variant
from goodfast.experiments.runs import Outcome, Run, read_outcome
from goodfast.hardware import choose_device
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes, summarise
from goodfast.io.write import atomic_output, check_output
from goodfast.json_values import json_ready
from goodfast.report.style import image
from goodfast.settings import Settings
from goodfast.training.loop import PAPER_STEPS

logger = logging.getLogger("goodfast")
RUNS = "goodfast-runs"  # the cache. It also marks a folder as one that `reproduce` may write in


@dataclass(frozen=True)
class _Entry:
    """One row of one part, with the file of each fold's run."""

    part: str
    log: str
    variant: Variant
    runs: dict[Path, Run]


def reproduce(
    logs: Any,
    out: str | os.PathLike,
    *,
    parts: str | Sequence[str] | None = None,
    backbones: Any = None,
    folds: int = 5,
    fold: int | Sequence[int] | None = None,
    protocol: str | None = None,
    epochs: int = 200,
    seed: int = 0,
    device: str = "auto",
    jobs: int = 1,
    sampling_steps: int = PAPER_STEPS,
    progress: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Write results.md, results.json and a plot for each part in `out`, and return what the JSON holds.

    `logs` is a log, a list of logs, or a dict from names to logs. `backbones` replace each part's own,
    and `protocol` each paper's. Runs that `out` already holds are not made again.
    """
    chosen, shared = choose_folds(folds, fold), Settings(None, None, epochs, seed, device, sampling_steps)
    if not isinstance(jobs, Integral) or jobs < 1:
        raise ArgumentError(f"jobs must be at least 1, not {jobs!r}.")
    if protocol is not None:
        require_choice("protocol", protocol, PROTOCOLS)
    choose_device(device)
    shared.progress = progress and jobs == 1  # several bars would write over one another
    variants = _variants(_listed(parts), _listed(backbones), shared)
    protocols = {part: protocol or PARTS[part].protocol for part in variants}
    sources = _named(logs)
    folder = _claim(out, list(sources.values()))

    read = {name: log_reading_notes(read_log(source, **reading)) for name, source in sources.items()}
    cut = {
        (name, p): _cut(name, read[name], p, folds, seed) for name in read for p in set(protocols.values())
    }

    def entry(part: str, name: str, variant: Variant) -> _Entry:
        settings, under = _settings(variant, shared), protocols[part]
        runs = (Run(*cut[name, under], settings, under, folds, k) for k in chosen)
        return _Entry(part, name, variant, {run.file(folder / RUNS): run for run in runs})

    entries = [entry(part, name, variant) for part in variants for name in read for variant in variants[part]]
    _run_what_is_missing(entries, jobs)

    done = {part: _finish(part, [e for e in entries if e.part == part], folder, seed) for part in variants}
    results = {
        "seed": seed,
        "folds": folds,
        "folds_run": chosen,
        "epochs": epochs,
        "sampling_steps": sampling_steps,
        "devices": sorted(
            {f["device"] for part in done.values() for row in part["rows"] for f in row["folds"]}
        ),
        "logs": {name: summarise(log) | {"fingerprint": fingerprint(log)} for name, log in read.items()},
        "parts": done,
    }
    results = json_ready(results)
    _write(folder / "results.json", json.dumps(results, indent=1).encode())
    _write(folder / "results.md", tables.markdown(results).encode("utf-8", "replace"))
    return results


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _settings(variant: Variant, shared: Settings) -> Settings:
    return replace(
        shared,
        backbone=variant.backbone,
        plugin=variant.plugin,
        backbone_options=variant.backbone_options,
        plugin_options=variant.plugin_options,
    )


def _variants(parts: list[str], backbones: list[Any], shared: Settings) -> dict[str, list[Variant]]:
    """Each part's models, all checked, so that no mistake waits until hours of training have passed."""
    for backbone in backbones:
        replace(shared, backbone=backbone).check()
    if len({replace(shared, backbone=b).backbone_name for b in backbones}) < len(set(backbones)):
        raise ArgumentError("Two of these backbones have one name, so their results could not be told apart.")
    result = {}
    for part in parts or PARTS:
        require_choice("part", part, PARTS)
        if variants := PARTS[part].variants(backbones):
            result[part] = variants
        elif parts:
            raise ArgumentError(f"The part {part} studies GOOD, so it needs a neural backbone.")
        for variant in variants:
            _settings(variant, shared).check()
    return result


def _named(logs: Any) -> dict[str, Any]:
    """A file goes by its name, or by its whole path if another has that name too."""
    if isinstance(logs, Mapping):
        named = {str(name): log for name, log in logs.items()}
    else:
        logs = _listed(logs)
        paths = {i: Path(log) for i, log in enumerate(logs) if isinstance(log, str | os.PathLike)}
        names = [paths[i].resolve().name if i in paths else f"log {i + 1}" for i in range(len(logs))]
        named = {
            name if names.count(name) == 1 else str(paths.get(i, name)): logs[i]
            for i, name in enumerate(names)
        }
    if not named:
        raise ArgumentError("reproduce needs at least one log.")
    return named


def _claim(out: str | os.PathLike, inputs: list[Any]) -> Path:
    check_output(out, inputs)
    folder = Path(out).expanduser()
    try:
        if folder.exists() and not (folder / RUNS).is_dir() and any(folder.iterdir()):
            raise OutputError(f"{out} already holds other files. Choose a new or empty folder.")
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write results in {out}: {error.strerror}.") from error
    return folder


def _cut(name: str, log: Log, protocol: str, folds: int, seed: int) -> tuple[Log, str]:
    log = under_protocol(log, protocol)
    try:
        tested_in_fold(log, folds, 0, seed)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    return log, fingerprint(log)


def _run_what_is_missing(entries: list[_Entry], jobs: int) -> None:
    needed = {file: (entry, run) for entry in entries for file, run in entry.runs.items()}
    missing = {file: pair for file, pair in needed.items() if read_outcome(file) is None}
    logger.info("%d of %d runs are already done.", len(needed) - len(missing), len(needed))
    if not missing:
        return
    folder = next(iter(missing)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write results in {folder.parent}: {error.strerror}.") from error
    work = (delayed(run.execute)(file) for file, (_, run) in missing.items())
    finished = Parallel(min(jobs, len(missing)), max_nbytes=None, return_as="generator")(work)
    for count, ((entry, _), got) in enumerate(zip(missing.values(), finished, strict=True), 1):
        about = [
            entry.log,
            got["backbone"],
            f"plug-in {got['plugin']}",
            entry.variant.note,
            f"fold {got['fold']}",
        ]
        logger.info(
            "Run %d of %d (%s): AUC %.4f", count, len(missing), ", ".join(filter(None, about)), got["auc"]
        )


def _outcomes(entry: _Entry) -> list[Outcome]:
    outcomes = [outcome for file in entry.runs if (outcome := read_outcome(file))]
    if len(outcomes) < len(entry.runs):
        raise OutputError(f"A run has gone from {next(iter(entry.runs)).parent}. Run the command again.")
    return outcomes


def _finish(part: str, entries: list[_Entry], folder: Path, seed: int) -> dict[str, Any]:
    """Draw the part's plot, and return its rows."""
    rows, first_folds = [], []
    for entry in entries:
        alone, outcomes = Variant(entry.variant.backbone), _outcomes(entry)
        plain = (_outcomes(e) for e in entries if (e.log, e.variant) == (entry.log, alone))
        rows.append(
            tables.row_of(
                entry.log, entry.variant, outcomes, None if entry.variant.plugin == "none" else next(plain)
            )
        )
        first_folds.append(outcomes[0])
    figure = figures.draw(part, PARTS[part].columns[0], rows, first_folds, seed)
    _write(folder / f"{part}.png", image(figure, "png"))
    return {"title": PARTS[part].title, "protocol": rows[0]["protocol"], "plot": f"{part}.png", "rows": rows}


def _write(file: Path, content: bytes) -> None:
    with atomic_output(file) as temporary:
        temporary.write_bytes(content)
