"""Replacing the model in a folder, and keeping the last few in its subfolder `earlier`.

Each step leaves a whole model in the folder, and the outgoing one is kept before it is replaced. So after a
kill, the worst that can be found is a kept model that equals the one in use, or one that was never finished.
"""

import dataclasses
import math
import re
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np

from goodfast.checkpoint import folder
from goodfast.checkpoint.folder import Checkpoint
from goodfast.checkpoint.forget import forget_students, students_held
from goodfast.errors import ModelFileError

SUBFOLDER = "earlier"
WITHDRAWN = "-withdrawn"  # ends the name of a model that `roll_back` took out of use
_NAME = re.compile(rf"\d{{6}}({WITHDRAWN})?")
_KEY = "origin"  # in a checkpoint's description


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a model learned from, in the store's terms. It is saved with the model, and holds no id.

    Attributes:
        students: the store's numbers for its students. One who is erased never gets the same number again.
        others: how many more it learned from, who were not in the store when this was written. It is
            None for a model that was saved without its training record.
        contents: a hash of the store's contents, if there is no point in fitting on those again.
        store: the identity of the store that gave those numbers. In another they mean other students.
    """

    students: list[int]
    others: int | None
    contents: str | None = None
    store: str | None = None

    @staticmethod
    def of(checkpoint: Checkpoint) -> "Origin | None":
        """The origin that was saved with a model, if one was."""
        return Origin(**saved) if (saved := checkpoint.description.get(_KEY)) else None

    def save_in(self, checkpoint: Checkpoint) -> Checkpoint:
        """Add this to a checkpoint, and return that."""
        checkpoint.description[_KEY] = dataclasses.asdict(self)
        return checkpoint

    @property
    def is_mostly_elsewhere(self) -> bool:
        """Whether the store may have lacked most of the model's students."""
        return self.others is None or self.others > len(self.students)

    def absent(self, stored: Collection[int]) -> int | None:
        """How many of the model's students are not among those who have these numbers."""
        return None if self.others is None else self.others + len(set(self.students).difference(stored))


def kept(model: Path) -> list[Path]:
    """The folders of the kept models, the latest first."""
    return [path for path in _numbered_folders(model) if (path / folder.MANIFEST).exists()]


def is_same_model(one: Checkpoint, other: Checkpoint) -> bool:
    """Whether two checkpoints hold the same weights and the same catalogue."""
    return (
        all(
            one.description.get(key) == other.description.get(key)
            for key in ("vocabulary", "retired", "courses")
        )
        and one.weights.keys() == other.weights.keys()
        and all(
            np.array_equal(table, other.weights[name], equal_nan=True) for name, table in one.weights.items()
        )
    )


def replace(model: Path, outgoing: Checkpoint, new: Checkpoint) -> bool:
    """Put `new` in use, and keep `outgoing`. If the folder no longer holds that, return False."""
    with folder.locked(model):
        current = folder.read(model)
        if not is_same_model(current, outgoing):
            return False
        if not is_same_model(current, new):
            outgoing.record = current.record  # students may have been forgotten meanwhile
            _keep(model, outgoing)
        folder.write(model, new)
    return True


def prune(model: Path, keep: int) -> None:
    """Delete all but the latest `keep` models, and whatever a killed run has left unfinished."""
    with folder.locked(model):
        whole = kept(model)
        # A model that learned from students whom the store never had could not be fitted again.
        lacked = {path: _students_elsewhere(path) for path in whole[keep:] if keep}
        irreplaceable = sorted(filter(lacked.get, lacked), key=lacked.__getitem__, reverse=True)
        for path in set(_numbered_folders(model)).difference(whole[:keep], irreplaceable[:1]):
            _delete(path)


def roll_back(model: Path) -> tuple[Path, Path | None]:
    """Put the last different model back in use. Returns where it was, and where the withdrawn one now is."""
    if not kept(model):
        folder.read(model)  # a path that holds no model is refused as such, and gets no lock file
    with folder.locked(model):
        current = _read_if_whole(model)
        for source in kept(model):
            earlier = None if source.name.endswith(WITHDRAWN) else _read_if_whole(source)
            if earlier is not None and not (current and is_same_model(earlier, current)):
                break
        else:
            raise ModelFileError(f"{model} keeps no earlier model that differs from the one in use.")
        withdrawn = _keep(model, current, WITHDRAWN) if current else None  # a damaged one is not kept
        if current and (fitted_on := Origin.of(current)) and (origin := Origin.of(earlier)):
            # Until the store changes, retraining would only bring back the model that is being withdrawn.
            dataclasses.replace(origin, contents=fitted_on.contents).save_in(earlier)
        folder.write(model, earlier)
        for path in kept(model):
            if path.name >= source.name and not path.name.endswith(WITHDRAWN):
                _delete(path)
    return source, withdrawn


def forget(model: Path, students: Collection[str]) -> int:
    """Take students out of the record of each model in a folder. Returns how many any of them had."""
    held = set[str]()
    for path in (model, *kept(model)):
        held.update(students_held(path, students))
        forget_students(path, students)
    return len(held)


def _keep(model: Path, checkpoint: Checkpoint, suffix: str = "") -> Path:
    latest = kept(model)[:1]
    number = max((int(path.name[:6]) for path in _numbered_folders(model)), default=0) + 1
    folder.write(path := model / SUBFOLDER / f"{number:06}{suffix}", checkpoint)
    for before in latest:  # a run that was killed may have kept this model already
        if (found := _read_if_whole(before)) and is_same_model(found, checkpoint):
            _delete(before)
    return path


def origin_in(path: Path) -> Origin | None:
    """The origin of the model in this folder, if it is whole and has one."""
    checkpoint = _read_if_whole(path)
    return None if checkpoint is None else Origin.of(checkpoint)


def _students_elsewhere(path: Path) -> float:
    """At most how many of this model's students the store lacked."""
    if (origin := origin_in(path)) is None:
        return 0
    return math.inf if origin.others is None else origin.others


def _read_if_whole(path: Path) -> Checkpoint | None:
    try:
        return folder.read(path)
    except ModelFileError:
        return None


def _numbered_folders(model: Path) -> list[Path]:
    return sorted(
        (path for path in (model / SUBFOLDER).glob("*") if _NAME.fullmatch(path.name)), reverse=True
    )


def _delete(path: Path) -> None:
    # The manifest goes first, so that what a kill leaves is not taken for a model.
    (path / folder.MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(path)
