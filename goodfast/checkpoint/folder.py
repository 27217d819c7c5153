"""A model's folder: JSON and safetensors, replaced atomically and checked on opening. Nothing in it is code.

model.json names each tensor file by its hash. New files are written first, then model.json is swapped,
then the old files go; so a crash at any point leaves one whole model.
"""

import json
import os
import re
import shutil
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from goodfast.errors import ModelFileError, OutputError
from goodfast.io.write import atomic_output
from goodfast.json_values import json_ready

FORMAT_VERSION = 2
MANIFEST = "model.json"
_OURS = re.compile(r"(weights|training)-[0-9a-f]{16}\.safetensors|\.goodfast-.*")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    description: dict[str, Any]
    weights: Tensors
    training: Tensors | None = None  # what resumes the run; a finished model has none


def _checksum(content: dict[str, Any]) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_name(kind: str, digest: str) -> str:
    return f"{kind}-{digest[:16]}.safetensors"


def write(path: str | os.PathLike, checkpoint: Checkpoint) -> None:
    folder, hashes = Path(path).expanduser(), {}
    for kind, tensors in {"weights": checkpoint.weights, "training": checkpoint.training}.items():
        if tensors is not None:
            # Copies, because cuDNN keeps an LSTM's weights in one shared buffer.
            data = safetensors.torch.save(
                {n: t.to("cpu", copy=True).contiguous() for n, t in tensors.items()}
            )
            hashes[kind] = sha256(data).hexdigest()
            with atomic_output(folder / _file_name(kind, hashes[kind])) as temporary:
                temporary.write_bytes(data)
    content = json_ready({"format_version": FORMAT_VERSION, "sha256": hashes, **checkpoint.description})
    with atomic_output(folder / MANIFEST) as temporary:
        temporary.write_text(json.dumps({**content, "checksum": _checksum(content)}), "utf-8")
    current = {_file_name(*pair) for pair in hashes.items()}
    for old in folder.iterdir():
        if _OURS.fullmatch(old.name) and old.name not in current:
            shutil.rmtree(old) if old.is_dir() else old.unlink()


def _manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise ModelFileError(f"No model at {folder}: it must be a folder that holds {MANIFEST}.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"{folder} has format version {content['format_version']}, and this goodfast reads up to "
                f"{FORMAT_VERSION}. Upgrade goodfast."
            )
        if content.pop("checksum") == _checksum(content):
            return content
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise ModelFileError(f"{folder / MANIFEST} is damaged, has been altered or is not a goodfast model.")


def read(path: str | os.PathLike, with_training: bool = False) -> Checkpoint:
    folder = Path(path).expanduser()
    content = _manifest(folder)

    def tensors(kind: str) -> Tensors:
        file = folder / _file_name(kind, content["sha256"][kind])
        try:
            data = file.read_bytes()
        except OSError as error:
            raise ModelFileError(f"Cannot read {file}: {error.strerror}.") from error
        if sha256(data).hexdigest() != content["sha256"][kind]:
            raise ModelFileError(f"{file} is truncated or has been altered.")
        return safetensors.torch.load(data)

    resumable = with_training and "training" in content["sha256"]
    return Checkpoint(content, tensors("weights"), tensors("training") if resumable else None)


def claim(path: str | os.PathLike, overwrite: bool, resume: bool = False) -> bool:
    """Refuse a folder that saving would harm. Returns whether it holds a model."""
    folder = Path(path).expanduser()
    if not folder.exists():
        return False
    if not folder.is_dir():
        raise OutputError(f"Cannot save a model to {path}: it is a file, and a model is a folder.")
    has_model = (folder / MANIFEST).exists()
    if overwrite or (resume and has_model):
        return has_model
    how = "Choose another path, or pass --overwrite (overwrite=True in Python)"
    if has_model and "training" in _manifest(folder)["sha256"]:
        raise OutputError(f"{path} holds an unfinished run. {how}, or go on with --resume.")
    if has_model:
        raise OutputError(f"{path} already holds a model. {how}.")
    if any(not _OURS.fullmatch(entry.name) for entry in folder.iterdir()):
        raise OutputError(f"{path} already holds other files. {how} to save beside them.")
    return False
