"""The model that is being served, which follows its folder."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from goodfast.data.events import Candidates, Event
from goodfast.errors import ModelFileError
from goodfast.fitted import Fitted
from goodfast.inference.live.advance import advance
from goodfast.serve import metrics
from goodfast.tracer import Tracer

logger = logging.getLogger("goodfast")


class ServedModel:
    """Holds the last model that loaded from a folder.

    Args:
        folder: a saved model. If it does not load now, the error is raised.
        options: further arguments of `KnowledgeTracer.load`, such as the device.

    Attributes:
        fitted: the model in use. A request reads this once, and keeps that model to its end.
        outdated: whether the folder has since changed to something that was refused.
    """

    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        self._folder, self._options = folder, options
        self._seen = self._listing()
        self.fitted = self._load()
        self.outdated = False

    def refresh(self) -> None:
        """Load the folder again if it has changed. If that fails, go on with the model in use."""
        # Listed before loading, so a folder that is still being copied is tried again when the copy ends.
        listing = self._listing()
        if listing == self._seen:
            return
        self._seen = listing
        try:
            fitted = self._load()
        except Exception as error:  # whatever is wrong with the new model, the old one still works
            self.outdated = True
            metrics.MODELS.labels("refused").inc()
            logger.error(f"The model in {self._folder} was refused, so the earlier one stays in use. {error}")
            return
        self.fitted, self.outdated = fitted, False
        metrics.MODELS.labels("loaded").inc()
        logger.info(f"Now serving the model {fitted.fingerprint} from {self._folder}.")

    def _listing(self) -> set[tuple[str, int, int, int]]:
        """What changes whenever one of the folder's files does. A missing folder is an empty one."""
        listing = set()
        with suppress(OSError):
            for file in self._folder.iterdir():
                if not file.name.startswith("."):  # locks and half-written files are hidden
                    status = file.stat()
                    listing.add((file.name, status.st_ino, status.st_size, status.st_ctime_ns))
        return listing

    def _load(self) -> Fitted:
        fitted = Tracer.load(self._folder, **self._options).fitted
        # A first prediction shows that the model runs, and pays for whatever it sets up on first use.
        _, [[chance]] = advance(fitted, [(None, [Event("question", (), 1)], Candidates(["question"]))])
        if not 0 <= chance <= 1:
            raise ModelFileError(f"The model in {self._folder} does not predict a probability.")
        return fitted
