"""Turns requests that arrive together into one call, made on a thread beside the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from goodfast.errors import StoreError
from goodfast.serve.store.database import RowLockedError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH = 256


class Batcher(Generic[Item, Result]):
    """Runs `work` on one batch at a time. The items that arrive meanwhile form the next batch.

    There is no timer: a lone request starts at once, and batches grow with the load.

    Args:
        work: takes a list of items, and returns a result for each. If it raises, it must have changed
            nothing.
    """

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]]) -> None:
        self.thread = ThreadPoolExecutor(1)
        self._work = work
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> "asyncio.Future[Result]":
        """Add an item to the next batch, and return the future of its result."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((item, future))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            # A request that has run out of time is dropped, or the queue would grow throughout an outage.
            while waiting := [pair for pair in self._waiting if not pair[1].cancelled()]:
                batch, self._waiting = waiting[:MAX_BATCH], waiting[MAX_BATCH:]
                outcomes = await loop.run_in_executor(
                    self.thread, self._outcomes, [item for item, _ in batch]
                )
                for (_, future), outcome in zip(batch, outcomes, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        future.set_exception(outcome)
                    else:
                        future.set_result(outcome)
        finally:
            self._draining = None

    def _outcomes(self, items: list[Item]) -> Sequence[Result | Exception]:
        try:
            return self._work(items)
        except Exception as error:
            fails_all = isinstance(error, StoreError) and not isinstance(error, RowLockedError)
            if fails_all or len(items) == 1:
                return [error] * len(items)
        # One item is at fault, and it must not fail the requests that happened to arrive with it.
        half = len(items) // 2
        return [*self._outcomes(items[:half]), *self._outcomes(items[half:])]
