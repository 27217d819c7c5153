"""A run that saves itself after every epoch, and can go on from there."""

import os

from goodfast.checkpoint import folder, packing
from goodfast.checkpoint.fitted import Fitted
from goodfast.checkpoint.migrations import migrate
from goodfast.checkpoint.record import fingerprint
from goodfast.data.log import Log
from goodfast.errors import ArgumentError
from goodfast.settings import Settings
from goodfast.training import distributed
from goodfast.training.loop import Loop


class SavedRun:
    def __init__(self, path: str | os.PathLike, settings: Settings, resume: bool, overwrite: bool) -> None:
        """Claims the folder at once, before any long work."""
        self._path, self._settings, self._log_hash = path, settings, ""
        has_model = folder.claim(path, overwrite, resume)
        self._earlier = migrate(folder.read(path, with_training=True)) if resume and has_model else None
        distributed.wait_for_all()  # no process may find the files that another has begun to write

    def begin(self, log: Log, validation: Log | None) -> Fitted | None:
        """Check that this is the run in the folder, if there is one. Gives its model if it has finished."""
        self._log_hash = fingerprint(log) + ("" if validation is None else fingerprint(validation))
        if self._earlier is None:
            return None
        before, now = self._earlier.description["settings"], packing.saved_settings(self._settings)
        changed = [f"{name} was {before[name]!r}" for name in before if before[name] != now[name]]
        if self._earlier.description["log"] != self._log_hash:
            changed.append("it read another log")
        if changed:
            raise ArgumentError(f"Cannot resume the run in {self._path}: {', '.join(changed)}.")
        return None if self._earlier.training else packing.unpack(self._earlier, self._settings.backbone)

    def restore(self, loop: Loop) -> None:
        if self._earlier and self._earlier.training:
            best, curve = packing.model_weights(self._earlier), self._earlier.description["curve"]
            loop.restore(self._earlier.training, best, curve)

    def save(self, fitted: Fitted, training: folder.Tensors | None = None) -> None:
        if distributed.rank() == 0:
            folder.write(self._path, packing.pack(fitted, self._settings, self._log_hash, training))
