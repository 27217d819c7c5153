"""Which files make up a log."""

import os
import reprlib
from pathlib import Path
from typing import Any

from goodfast.errors import ArgumentError, DataError
from goodfast.io.files import in_natural_order, kind_of
from goodfast.io.formats import ednet, riiid, spanish
from goodfast.io.sources import LOG_KINDS, Source, as_source, explained


def sources_in(given: Any, format: str | None) -> tuple[list[Source], list[str]]:
    """The sources in a table, a path or a list of paths, and a note for whatever was passed over."""
    if not isinstance(given, list | tuple):
        given = [given]
    elif not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise ArgumentError(f"Expected a path or a DataFrame, or a list of paths, not {reprlib.repr(given)}.")
    paths: list[Path] = []
    notes: list[str] = []
    for source in map(as_source, given):
        if not isinstance(source, Path):
            return [source], notes
        with explained(source):
            is_one = source.is_file() or format == "ednet" or (not format and ednet.recognises(source))
            paths += [source] if is_one else _logs_in(source, notes)
    return list({path.resolve(): path for path in paths}.values()), notes


def _logs_in(folder: Path, notes: list[str]) -> list[Path]:
    """The folder's logs, or if it has none its subfolders'. The parts of one Parquet table stay a folder."""
    if (folder / "_delta_log").is_dir():
        raise DataError(
            "This is a Delta Lake table, whose files also hold the rows that were deleted or replaced. "
            "Read it with the deltalake package or Spark, and give the DataFrame or save it as Parquet."
        )
    # Programs keep their own files under such names, and Office marks an open file with ~$.
    visible = in_natural_order(p for p in folder.iterdir() if not p.name.startswith((".", "_", "~$")))
    files = [p for p in visible if p.is_file() and kind_of(p) in LOG_KINDS and p.name != spanish.LABELS]
    folders = [p for p in visible if p.is_dir()]
    if {"train.csv", riiid.QUESTIONS} <= {p.name for p in files} and not (folder / "test.csv").exists():
        return [folder / "train.csv"]
    if len(files) > 1 and all(p.suffix == ".parquet" and p.name.startswith("part") for p in files):
        return [folder]
    if files:
        if folders and len(files) > 1:
            notes.append(f"The folders in {folder} were not read: {', '.join(p.name for p in folders[:8])}.")
        return files
    if any("=" in p.name for p in folders):
        raise DataError(
            "This table is partitioned, so some of its columns stand only in the names of folders. "
            "Give the DataFrame from pandas.read_parquet."
        )
    if not folders:
        raise DataError("The folder holds no log.")
    logs: list[Path] = []
    for inner in folders:
        with explained(Path(inner.name)):
            logs += _logs_in(inner, notes)
    return logs
