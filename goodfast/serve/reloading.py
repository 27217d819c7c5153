"""The model that is being served, which follows its folder and the store's catalogue."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from goodfast.data.events import Candidates, Event
from goodfast.errors import ModelFileError
from goodfast.fitted import Fitted
from goodfast.inference.live.advance import advance
from goodfast.serve import catalogue, metrics
from goodfast.serve.store import questions
from goodfast.serve.store.database import Store, Transaction
from goodfast.tracer import Tracer

logger = logging.getLogger("goodfast")


def require_working(fitted: Fitted) -> None:
    """Make a first prediction. It shows that the model runs, and pays for what that sets up on first use."""
    _, [[chance]] = advance(fitted, [(None, [Event("question", (), 1)], Candidates(["question"]))])
    if not 0 <= chance <= 1:
        raise ModelFileError("The model does not predict a probability.")


class ServedModel:
    """Holds the last model that loaded from a folder.

    Args:
        folder: a saved model. If it does not load now, the error is raised.
        options: further arguments of `KnowledgeTracer.load`, such as the device.
        store: holds the catalogue.

    Attributes:
        saved: the model as its folder has it.
        outdated: whether the folder has since changed to something that was refused.
    """

    def __init__(self, folder: Path, options: dict[str, Any], store: Store) -> None:
        self._folder, self._options, self._store = folder, options, store
        self._seen = self._listing()
        self.saved, self.outdated = self._load(), False
        catalogue.copy_to_store(self.saved, store)
        self._made_from: tuple[Fitted, int | None] | None = None
        self._with_catalogue, self._lock = self.saved, threading.Lock()

    def current(self, transaction: Transaction) -> Fitted:
        """The model with the catalogue that the transaction sees. A request keeps it to its end."""
        saved, stamp = self.saved, questions.stamp(transaction)
        with self._lock:
            if self._made_from != (saved, stamp):
                self._with_catalogue = catalogue.with_listings(saved, questions.every_listing(transaction))
                self._made_from = saved, stamp
            return self._with_catalogue

    def refresh(self) -> None:
        """Load the folder again if it has changed. If that fails, go on with the model in use."""
        # Listed before loading, so a folder that is still being copied is tried again when the copy ends.
        listing = self._listing()
        if listing == self._seen:
            return
        try:
            fitted = self._load()
        except Exception as error:  # whatever is wrong with the new model, the old one still works
            self._seen, self.outdated = listing, True
            metrics.MODELS.labels("refused").inc()
            logger.error(f"The model in {self._folder} was refused, so the earlier one stays in use. {error}")
            return
        catalogue.copy_to_store(fitted, self._store)  # if the store fails, the next call tries again
        self._seen, self.saved, self.outdated = listing, fitted, False
        metrics.MODELS.labels("loaded").inc()
        logger.info(f"Now serving the model {fitted.fingerprint} from {self._folder}.")

    def _listing(self) -> set[tuple[str, int, int, int]]:
        """What changes whenever one of the folder's files does. A missing folder is an empty one."""
        listing = set()
        with suppress(OSError):
            for file in self._folder.iterdir():
                # Locks and half-written files are hidden.
                if file.is_file() and not file.name.startswith("."):
                    status = file.stat()
                    listing.add((file.name, status.st_ino, status.st_size, status.st_ctime_ns))
        return listing

    def _load(self) -> Fitted:
        fitted = Tracer.load(self._folder, **self._options).fitted
        require_working(fitted)
        return fitted
