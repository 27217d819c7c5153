"""The folder of results, which keeps finished runs so that they are not made again."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from goodfast.checkpoint import folder as model_folder
from goodfast.checkpoint.folder import Checkpoint
from goodfast.errors import OutputError
from goodfast.io.write import atomic_output, check_output
from goodfast.processes import is_first_process

RUNS_FOLDER = "goodfast-runs"  # it also marks its parent as a folder that results may be written in


@dataclass(frozen=True)
class Outcome:
    """What a finished run leaves: its metrics, and its arrays. `probability` has one for each test answer."""

    figures: dict[str, Any]
    arrays: dict[str, np.ndarray]
    model: Checkpoint | Path | None = None  # only if it was asked for
    reused: bool = False

    def keep(self, file: Path) -> "Outcome":
        """Write it, whole or not at all. In the result, a model is the folder that it was saved in."""
        if not is_first_process():
            return self
        kept = self
        if isinstance(self.model, Checkpoint):
            model_folder.save(file.with_suffix(""), self.model, overwrite=True)
            kept = replace(self, model=file.with_suffix(""))
        write_file(
            file, safetensors.numpy.save(self.arrays, {"figures": json.dumps(self.figures, default=str)})
        )
        return kept

    @staticmethod
    def read(file: Path, with_model: bool) -> "Outcome | None":
        """None if the run has yet to be made, or its file is damaged, or it lacks a model that is wanted."""
        model = file.with_suffix("") if with_model else None
        if model is not None and not (model / "model.json").is_file():
            return None
        try:
            with safetensors.safe_open(file, "numpy") as stored:
                return Outcome(
                    json.loads(stored.metadata()["figures"]), stored.get_tensors(), model, reused=True
                )
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
            return None


def results_folder(out: str | os.PathLike, inputs: Iterable[Any]) -> Path:
    """`out` as a path, once it is known to be new, empty, or a folder of earlier runs."""
    check_output(out, list(inputs))
    folder = Path(out).expanduser()
    try:
        taken = folder.exists() and not (folder / RUNS_FOLDER).is_dir() and any(folder.iterdir())
    except OSError as error:
        raise OutputError(f"Cannot write results in {out}: {error.strerror}.") from error
    if taken:
        raise OutputError(f"{out} already holds other files. Choose a new or empty folder.")
    return folder


def make_runs_folder(folder: Path) -> None:
    """Create the place for runs in a folder of results, and that folder itself if it is new."""
    try:
        (folder / RUNS_FOLDER).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write results in {folder}: {error.strerror}.") from error


def write_file(file: Path, content: bytes) -> None:
    """Write a whole file, or leave what was there."""
    with atomic_output(file) as temporary:
        temporary.write_bytes(content)
