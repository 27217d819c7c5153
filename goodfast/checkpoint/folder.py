"""A model's folder: JSON and safetensors, replaced atomically and checked on opening. Nothing in it is code.

model.json names each tensor file by its hash. New files are written first, then model.json is swapped,
and then the old files are deleted. So a crash at any point leaves one whole model.

Writers take turns under a file lock. Readers take no lock, so that a read-only folder loads, and so does
one that a long run is saving to.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from goodfast.errors import ModelFileError, OutputError
from goodfast.io.write import atomic_output
from goodfast.json_values import json_ready

FORMAT_VERSION = 3
MANIFEST = "model.json"
LOCK = ".goodfast.lock"
LOCK_WAIT_SECONDS = 20  # enough for another save to end; a run that is training is not waited for
_OURS = re.compile(r"(weights|record|training)-[0-9a-f]{16}\.safetensors|\.goodfast-.*")

Tensors = dict[str, np.ndarray]


@dataclass
class Checkpoint:
    """What a model's folder holds."""

    description: dict[str, Any]  # model.json
    weights: Tensors
    record: Tensors | None = None  # the training record, unless it was left out
    training: Tensors | None = None  # what resumes the run; a finished model has none
    format_version: int = FORMAT_VERSION


@contextmanager
def locked(path: str | os.PathLike) -> Iterator[None]:
    """Be the only writer of this folder, which is made if need be. The lock ends with its process."""
    from filelock import FileLock, Timeout

    folder = Path(path).expanduser()
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / LOCK, timeout=LOCK_WAIT_SECONDS))
        except Timeout:
            raise OutputError(f"Cannot save to {path}: another run is saving its model there.") from None
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
        yield


def save(path: str | os.PathLike, checkpoint: Checkpoint, overwrite: bool) -> None:
    """Write a model. The folder must be new or empty, unless `overwrite`."""
    check_free(path, overwrite)  # a folder that is refused gets no lock file
    with locked(path):
        check_free(path, overwrite)
        write(path, checkpoint)


def write(path: str | os.PathLike, checkpoint: Checkpoint) -> None:
    """Replace whatever model the folder holds. The caller must have it `locked`."""
    folder, hashes = Path(path).expanduser(), {}
    for kind in ("weights", "record", "training"):
        if (tensors := getattr(checkpoint, kind)) is not None:
            data = safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in tensors.items()})
            hashes[kind] = sha256(data).hexdigest()
            with atomic_output(folder / _file_name(kind, hashes[kind])) as temporary:
                temporary.write_bytes(data)
    header = {"format_version": checkpoint.format_version, "sha256": hashes}
    content = json_ready(header | checkpoint.description)
    with atomic_output(folder / MANIFEST) as temporary:
        temporary.write_text(json.dumps({**content, "checksum": _checksum(content)}), "utf-8")
    current = {_file_name(*pair) for pair in hashes.items()}
    for old in folder.iterdir():
        if _OURS.fullmatch(old.name) and old.name not in current:
            shutil.rmtree(old) if old.is_dir() else old.unlink()


def read(path: str | os.PathLike, with_training: bool = False) -> Checkpoint:
    """One whole model, in the format in which it was saved, even while another is being saved over it.

    Raises:
        ModelFileError: if the model is missing, damaged or from a newer release.
    """
    folder = Path(path).expanduser()
    while True:
        with ExitStack() as opened:
            content, identity = _manifest(folder)
            version, hashes = content.pop("format_version"), content.pop("sha256")
            kinds = [kind for kind in hashes if with_training or kind != "training"]
            try:
                # A file that is open stays readable when a writer deletes it.
                files = [opened.enter_context((folder / _file_name(k, hashes[k])).open("rb")) for k in kinds]
                data = [file.read() for file in files]
            except OSError as error:
                if _manifest(folder)[1] != identity:
                    continue  # a newer model has taken its place
                raise ModelFileError(f"Cannot read {error.filename or folder}: {error.strerror}.") from error
        for kind, file, raw in zip(kinds, files, data, strict=True):
            if sha256(raw).hexdigest() != hashes[kind]:
                raise ModelFileError(f"{file.name} is truncated or has been altered.")
        tensors = dict(zip(kinds, map(safetensors.numpy.load, data), strict=True))
        return Checkpoint(content, **tensors, format_version=version)


def check_free(path: str | os.PathLike, overwrite: bool, resume: bool = False) -> bool:
    """Raise `OutputError` for a folder that saving would harm. Returns whether it holds a model."""
    folder = Path(path).expanduser()
    if not folder.exists():
        return False
    if not folder.is_dir():
        raise OutputError(f"Cannot save a model to {path}: it is a file, and a model is a folder.")
    has_model = (folder / MANIFEST).exists()
    if overwrite or (resume and has_model):
        return has_model
    how = "Choose another path, or pass --overwrite (overwrite=True in Python)"
    if has_model and "training" in _manifest(folder)[0]["sha256"]:
        raise OutputError(f"{path} holds an unfinished run. {how}, or go on with --resume.")
    if has_model:
        raise OutputError(f"{path} already holds a model. {how}.")
    if any(not _OURS.fullmatch(entry.name) and entry.name != LOCK for entry in folder.iterdir()):
        raise OutputError(f"{path} already holds other files. {how} to save beside them.")
    return False


def _manifest(folder: Path) -> tuple[dict[str, Any], tuple[int, int]]:
    """The checked content of model.json, and what tells this writing of the file from any other."""
    if not (folder / MANIFEST).is_file():
        raise ModelFileError(f"No model at {folder}: it must be a folder that holds {MANIFEST}.")
    try:
        with (folder / MANIFEST).open("rb") as file:
            content, status = json.load(file), os.fstat(file.fileno())
        if content["format_version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"{folder} has format version {content['format_version']}, and this goodfast reads up to "
                f"{FORMAT_VERSION}. Upgrade goodfast."
            )
        if content.pop("checksum") == _checksum(content):
            return content, (status.st_ino, status.st_mtime_ns)
    except OSError as error:
        raise ModelFileError(f"Cannot read {folder / MANIFEST}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise ModelFileError(f"{folder / MANIFEST} is damaged, has been altered or is not a goodfast model.")


def _checksum(content: dict[str, Any]) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_name(kind: str, digest: str) -> str:
    return f"{kind}-{digest[:16]}.safetensors"
