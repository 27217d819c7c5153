"""A run that saves itself after every epoch, and can go on from there."""

import os
from contextlib import ExitStack

import joblib
from torch import Tensor

from goodfast.checkpoint import folder, packing
from goodfast.data.log import Log
from goodfast.errors import ArgumentError
from goodfast.fitted import Fitted
from goodfast.io.questions import Questions
from goodfast.models.weights import as_arrays, as_tensors
from goodfast.record.hashing import hash_log
from goodfast.settings import Settings
from goodfast.training import distributed
from goodfast.training.loop import Loop


class SavedRun:
    """The folder of one run. From its first save until `close`, nothing else can write there."""

    def __init__(self, path: str | os.PathLike, settings: Settings, resume: bool, overwrite: bool) -> None:
        """Refuses an unsuitable folder at once, before any long work."""
        self._path, self._settings, self._overwrite, self._log_hash = path, settings, overwrite, ""
        self._lock: ExitStack | None = None
        has_model = folder.check_free(path, overwrite, resume)
        self._earlier = folder.read(path, with_training=True) if resume and has_model else None
        distributed.wait_for_all()  # no process may find the files that another has begun to write

    def begin(self, log: Log, validation: Log | None, table: Questions | None) -> Fitted | None:
        """Check that this is the run in the folder, if there is one. Gives its model if it has finished."""
        self._log_hash = "".join(hash_log(part) for part in (log, validation) if part is not None)
        if table:
            self._log_hash += joblib.hash([table.ids.tolist(), table.concepts, table.numbers])
        if self._earlier is None:
            return None
        if self._earlier.format_version < folder.FORMAT_VERSION:
            raise ArgumentError(
                f"Cannot resume the run in {self._path}: an earlier release began it. Its model still loads. "
                "To train again, pass --overwrite (overwrite=True in Python) in place of --resume."
            )
        before, now = self._earlier.description["settings"], packing.saved_settings(self._settings)
        changed = [f"{name} was {before[name]!r}" for name in before if before[name] != now[name]]
        if self._earlier.description["log"] != self._log_hash:
            changed.append("it read another log or table of questions")
        if changed:
            raise ArgumentError(f"Cannot resume the run in {self._path}: {', '.join(changed)}.")
        return None if self._earlier.training else packing.unpack(self._earlier, self._settings.backbone)

    def restore(self, loop: Loop) -> None:
        """Put the loop where the interrupted run stopped, if there was one."""
        if self._earlier and self._earlier.training:
            loop.restore(
                as_tensors(self._earlier.training),
                as_tensors(packing.model_weights(self._earlier)),
                self._earlier.description["curve"],
            )

    def save(self, fitted: Fitted, training: dict[str, Tensor] | None = None) -> None:
        """Write the best model so far. `training` is the loop's state, which a finished run leaves out."""
        if distributed.rank() != 0:
            return
        if self._lock is None:
            self._lock = ExitStack()
            self._lock.enter_context(folder.locked(self._path))
            # Another run may have taken the folder since this one began.
            folder.check_free(self._path, self._overwrite, resume=self._earlier is not None)
        state = None if training is None else as_arrays(training)
        folder.write(self._path, packing.pack(fitted, self._settings, self._log_hash, state))

    def close(self) -> None:
        """Let others write to the folder."""
        if self._lock is not None:
            self._lock.close()
