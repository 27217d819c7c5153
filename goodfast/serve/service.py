"""What one worker does for each request, and what it does in the background."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from goodfast.data.events import Candidates, Event, merges_copies
from goodfast.errors import StoreError
from goodfast.serve import metrics
from goodfast.serve.batcher import Batcher
from goodfast.serve.predictions import Prediction, Predictor, Query
from goodfast.serve.reloading import ServedModel
from goodfast.serve.server import ServiceSettings
from goodfast.serve.store import Store, Submission
from goodfast.serve.warming import Warmer

Result = TypeVar("Result")

BACKGROUND_INTERVAL_S = 1.0
SAVE_INTERVAL_S = 0.1  # answers wait while states are saved, so few are saved at a time
IDLE_AFTER_S = 0.5
logger = logging.getLogger("goodfast")


class Service:
    """One worker's model, store and threads.

    Nothing slow runs on the event loop. One thread commits answers and another predicts, so a prediction
    never waits for the disk to be flushed. Rarer requests have threads of their own.
    """

    def __init__(self, settings: ServiceSettings) -> None:
        self.model = ServedModel(Path(settings.model).expanduser(), settings.loading)
        self.store = Store(settings.store)
        self._predictor = Predictor(self.model, self.store, settings.cache_mb << 20)
        self._writes = Batcher(self._append)
        self._predictions = Batcher(self._predictor.predict)
        self._other_threads = ThreadPoolExecutor(4)
        self._warmer = Warmer(self.model, self.store)
        self._last_request = -math.inf

    def add_answers(self, user_id: str, events: Sequence[Event]) -> "asyncio.Future[int]":
        """Store answers. The future gives how many were new, once they are on disk."""
        self._last_request = time.monotonic()
        return self._writes.submit(Submission(user_id, events, merges_copies(self.model.fitted.schema)))

    def predict(self, user_id: str, candidates: Candidates | None) -> "asyncio.Future[Prediction]":
        """Predict the candidates for a student. With None, give the student's progress instead."""
        self._last_request = time.monotonic()
        return self._predictions.submit(Query(user_id, candidates))

    def in_thread(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """Run work that is not batched."""
        return asyncio.get_running_loop().run_in_executor(self._other_threads, work)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Watch the model's folder and save states until the block ends, then close the store."""
        # Python's collector would otherwise walk all of torch and pandas now and then, and stall requests.
        gc.freeze()
        tasks = [
            asyncio.create_task(_repeat(self.model.refresh, BACKGROUND_INTERVAL_S)),
            asyncio.create_task(_repeat(self._save_states, SAVE_INTERVAL_S, self._writes.thread)),
            asyncio.create_task(_repeat(self._warm_while_idle, BACKGROUND_INTERVAL_S)),
        ]
        try:
            yield
        finally:
            self._last_request = math.inf  # the worker is never idle again, which stops the warming
            for task in tasks:
                task.cancel()
            await asyncio.wrap_future(self._writes.thread.submit(self._save_states))
            self.store.close()

    def _append(self, submissions: list[Submission]) -> list[int]:
        stored = self.store.append(submissions)
        metrics.ANSWERS.labels("stored").inc(sum(stored))
        metrics.ANSWERS.labels("repeated").inc(sum(len(s.events) for s in submissions) - sum(stored))
        return stored

    def _save_states(self) -> None:
        try:
            self._predictor.save_states()
        except StoreError as error:
            logger.warning(f"{error} Some students' states were not saved, and will be computed again.")

    def _warm_while_idle(self) -> None:
        fitted = self.model.fitted

        def may_go_on() -> bool:
            return time.monotonic() - self._last_request > IDLE_AFTER_S and self.model.fitted is fitted

        try:
            self._warmer.warm(may_go_on)
        except StoreError as error:
            logger.warning(f"{error} Some long histories will be replayed when they are first asked for.")


async def _repeat(work: Callable[[], None], seconds: float, executor: Executor | None = None) -> None:
    while True:
        await asyncio.sleep(seconds)
        await asyncio.get_running_loop().run_in_executor(executor, work)
