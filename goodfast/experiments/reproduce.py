"""`reproduce`: the experiments of the GOOD and TBKT papers, on any logs."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from goodfast.data.splits import PROTOCOLS
from goodfast.errors import ArgumentError, DataError, require_choice, require_whole_number
from goodfast.evaluation.caption import notes_on_log
from goodfast.evaluation.kept_runs import Outcome, results_folder, write_file
from goodfast.evaluation.runs import Run, finish, runs_over_folds
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.split_log import SplitLog, as_list, named_logs
from goodfast.experiments import figures, result_rows
from goodfast.experiments.head_sample import head_sample
from goodfast.experiments.parts import PARTS, Variant
from goodfast.hardware import choose_device
from goodfast.io.read import read_log
from goodfast.io.summary import summarise
from goodfast.json_values import json_ready
from goodfast.record.hashing import hash_log
from goodfast.report.style import image
from goodfast.settings import Settings
from goodfast.splits import ByStudent
from goodfast.training.sampling_steps import PAPER_STEPS


@dataclass(frozen=True)
class _Entry:
    """One row of one part, with its run on each fold."""

    part: str
    log_name: str
    log: SplitLog
    variant: Variant
    runs: list[Run]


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
    jobs: int | None = None,
    sampling_steps: int = PAPER_STEPS,
    as_paper: bool = False,
    progress: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Run the papers' experiments, and write results.md, results.json and a plot for each part.

    Args:
        logs: A log, a list of logs, or a dict from names to logs.
        out: The folder for the results. Runs that it already holds are not made again.
        parts: The experiments to run, such as "table2". The default is all of them.
        backbones: Models to use in place of each part's own.
        folds: How many folds the students are split into.
        fold: Run only this fold or these folds, counting from 0.
        protocol: "full", "paper" or "pykt", in place of each paper's own.
        epochs: The most epochs that a model trains for.
        seed: Decides the folds and the training.
        device: Where the models train, as for `KnowledgeTracer`.
        jobs: How many runs train at once, each in its own process. By default, one for each core.
        sampling_steps: GOOD's DDIM steps on the test students.
        as_paper: Whether GOOD trains as its paper describes, or in goodfast's default way.
        progress: Whether to show a progress bar.
        reading: `read_log`'s options.

    Returns:
        What results.json holds.
    """
    split, shared = ByStudent(folds, seed), Settings(None, None, epochs, seed, device, sampling_steps)
    if jobs is not None:
        require_whole_number("jobs", jobs, 1)
    if protocol is not None:
        require_choice("protocol", protocol, PROTOCOLS)
    choose_device(device)
    shared.progress = progress
    variants = _variants(as_list(parts), as_list(backbones), shared, as_paper)
    protocols = {part: protocol or PARTS[part].protocol for part in variants}
    sources = named_logs(logs)
    folder = results_folder(out, sources.values())

    read, divided = {name: read_log(source, **reading) for name, source in sources.items()}, {}
    for name, log in read.items():
        try:
            divided[name] = {each: SplitLog(log, {}, split, each, fold) for each in set(protocols.values())}
        except DataError as error:
            raise DataError(f"{name}: {error}") from None

    def entry(part: str, name: str, variant: Variant) -> _Entry:
        log = divided[name][protocols[part]]
        runs = runs_over_folds(variant.label(), _settings(variant, shared), log, {}, probe=head_sample)
        return _Entry(part, name, log, variant, runs)

    entries = [entry(part, name, variant) for part in variants for name in read for variant in variants[part]]
    outcomes = finish((run for each in entries for run in each.runs), folder, jobs)
    done = {
        part: _write_part(part, [each for each in entries if each.part == part], outcomes, folder, seed)
        for part in variants
    }
    results = {
        "seed": seed,
        "folds": folds,
        "folds_run": list(entries[0].log.folds),
        "epochs": epochs,
        "sampling_steps": sampling_steps,
        "as_paper": bool(as_paper),
        "devices": sorted(
            {f["device"] for part in done.values() for row in part["rows"] for f in row["folds"]}
        ),
        "logs": {
            name: summarise(log) | {"fingerprint": hash_log(log, with_marks=True)}
            for name, log in read.items()
        },
        "parts": done,
    }
    results = json_ready(results)
    write_file(folder / "results.json", json.dumps(results, indent=1).encode())
    write_file(folder / "results.md", result_rows.markdown(results).encode("utf-8", "replace"))
    return results


def _settings(variant: Variant, shared: Settings) -> Settings:
    return replace(
        shared,
        backbone=variant.backbone,
        plugin=variant.plugin,
        backbone_options=variant.backbone_options,
        plugin_options=variant.plugin_options,
    )


def _variants(
    parts: list[str], backbones: list[Any], shared: Settings, as_paper: bool
) -> dict[str, list[Variant]]:
    """Each part's models, all checked, so that no mistake waits until hours of training have passed."""
    for backbone in backbones:
        replace(shared, backbone=backbone).check()
    if len({replace(shared, backbone=b).backbone_name for b in backbones}) < len(set(backbones)):
        raise ArgumentError("Two of these backbones have one name, so their results could not be told apart.")
    result = {}
    for part in parts or PARTS:
        require_choice("part", part, PARTS)
        if variants := PARTS[part].variants(backbones, as_paper):
            result[part] = variants
        elif parts:
            raise ArgumentError(f"The part {part} studies GOOD, so it needs a neural backbone.")
        for variant in variants:
            _settings(variant, shared).check()
    return result


def _write_part(
    part: str, entries: list[_Entry], outcomes: dict[str, Outcome], folder: Path, seed: int
) -> dict[str, Any]:
    """Draw the part's plot in `folder`, and return what results.json holds of the part."""
    scores = [Scores(entry.log, {seed: [outcomes[run.key] for run in entry.runs]}) for entry in entries]
    models = [(entry.log_name, entry.variant) for entry in entries]
    by_name = {(log, variant.label()): own for (log, variant), own in zip(models, scores, strict=True)}
    rows = []
    for (log, variant), own in zip(models, scores, strict=True):
        alone = None if variant.plugin == "none" else by_name[log, Variant(variant.backbone).label()]
        is_ablation = PARTS[part].against_full and variant.note
        full = by_name[log, Variant(variant.backbone, "good").label()] if is_ablation else None
        rows.append(result_rows.row_of(log, variant, own, alone, full))
    first_folds = [outcomes[entry.runs[0].key] for entry in entries]
    figure = figures.draw(part, PARTS[part].columns[0], rows, first_folds, seed)
    write_file(folder / f"{part}.png", image(figure, "png"))
    notes = {entry.log_name: list(notes_on_log(entry.log)) for entry in entries}
    about = {"title": PARTS[part].title, "protocol": rows[0]["protocol"], "plot": f"{part}.png"}
    return about | {"notes": notes, "rows": rows}
