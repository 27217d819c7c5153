"""What one worker does for each request, and what it does in the background."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from goodfast.cores import single_threaded
from goodfast.data.events import Candidates, Event, merges_copies
from goodfast.data.schema import Schema
from goodfast.errors import StoreError
from goodfast.fitted import Fitted
from goodfast.serve import metrics
from goodfast.serve.batcher import Batcher
from goodfast.serve.long_jobs import LongJobs
from goodfast.serve.reloading import ServedModel
from goodfast.serve.settings import ServiceSettings
from goodfast.serve.store import answers, students
from goodfast.serve.store.answers import Receipt, Submission
from goodfast.serve.store.database import REQUEST_PATIENCE_S, ROW_WAIT_MS, RowLockedError, Store, Transaction
from goodfast.serve.tracker import Prediction, Query, Tracker
from goodfast.serve.warming import Warmer

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

BACKGROUND_INTERVAL_S = 1.0
SAVE_INTERVAL_S = 0.1  # answers wait while states are saved, so few are saved at a time
IDLE_AFTER_S = 0.5
LONG_JOB_ANSWERS = 2000  # a request that must go through more answers than this is run in another process
LOCKED_ROW_INTERVAL_S = 0.1
logger = logging.getLogger("goodfast")


class Service:
    """One worker's model, store and threads.

    Nothing slow runs on the event loop. One thread commits answers and another predicts, so a prediction
    never waits for the disk to be flushed. A third makes all other changes, so that no read waits behind one
    that waits for a lock. Rarer reads have threads of their own, and long ones a process.
    """

    def __init__(self, settings: ServiceSettings) -> None:
        self.store = Store(settings.store, patience_s=REQUEST_PATIENCE_S)
        self.model = ServedModel(Path(settings.model).expanduser(), settings.loading, self.store)
        self._tracker = Tracker(settings.cache_mb << 20)
        self._writes, self._retried_writes = Batcher(self._append), Batcher(self._append)
        self._predictions = Batcher(self._predict)
        self._change_thread, self._other_threads = ThreadPoolExecutor(1), ThreadPoolExecutor(8)
        self._long_jobs = LongJobs(settings.store)
        self._warmer = Warmer(self.store, self._replay_ahead)
        self._last_request = -math.inf
        self._log_may_hold_erased = True  # the last run may have been killed before it could clear the log

    @property
    def schema(self) -> Schema:
        """How a request's values are read."""
        return self.model.saved.schema

    async def add_answers(self, user_id: str, events: Sequence[Event]) -> Receipt:
        """Store answers, and return once they are on disk."""
        self._last_request = time.monotonic()
        hashes = list(map(answers.copy_hash, events)) if merges_copies(self.schema) else None
        submission = Submission(user_id, events, hashes)
        try:
            return await self._writes.submit(submission)
        except RowLockedError:  # it waits in batches of its own, which other students' answers are not in
            return await _once_unlocked(lambda: self._retried_writes.submit(submission))

    async def predict(self, user_id: str, candidates: Candidates | None) -> tuple[Fitted, Prediction]:
        """Predict the candidates for a student. With None, give the student's profile instead."""
        self._last_request = time.monotonic()
        query = Query(user_id, candidates)
        fitted, prediction = await self._predictions.submit(query)
        return fitted, prediction or (await self._replay_elsewhere(fitted, [query]))[0]

    async def profiles(self, user_ids: Sequence[str]) -> tuple[Fitted, list[Prediction]]:
        """The profiles of several students, under one model."""
        self._last_request = time.monotonic()
        queries, loop = [Query(user_id, None) for user_id in user_ids], asyncio.get_running_loop()
        fitted, found = await loop.run_in_executor(self._predictions.thread, self._profiles, queries)
        if not all(found):
            return fitted, await self._replay_elsewhere(fitted, queries)
        return fitted, cast(list[Prediction], found)

    async def erase(self, user_id: str) -> bool:
        """Delete all that is stored about a student. Returns whether there was anything."""
        erased = await self.write(students.erase, user_id)
        if erased and not await self.in_thread(self.store.clear_write_ahead_log):
            self._log_may_hold_erased = True
        return erased

    def read(
        self,
        statement: Callable[Concatenate[Transaction, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> "asyncio.Future[Result]":
        """Call a function of a transaction that only reads."""
        return self.in_thread(lambda: _within(self.store.reading(), statement, arguments, options))

    async def write(
        self,
        statement: Callable[Concatenate[Transaction, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Call a function of a transaction, and commit that. It is called again if it meets a locked row."""

        def commit() -> Result:
            return _within(self.store.writing(ROW_WAIT_MS), statement, arguments, options)

        return await _once_unlocked(
            lambda: asyncio.get_running_loop().run_in_executor(self._change_thread, commit)
        )

    def in_thread(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """Run work that is not batched."""
        return asyncio.get_running_loop().run_in_executor(self._other_threads, work)

    async def in_process(self, job: Callable[..., Result], fitted: Fitted, *arguments: Any) -> Result:
        """Run `job(fitted, store, *arguments)` where it holds up no other request."""
        submitted = await self.in_thread(lambda: self._long_jobs.submit(job, fitted, *arguments))
        return await asyncio.wrap_future(submitted)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Do the work of the background until the block ends, then close the store."""
        # Python's collector would otherwise walk all of pandas now and then, and stall requests.
        gc.freeze()
        each_second = self.model.refresh, self._warm_while_idle, self._clear_log, self._long_jobs.stop_if_idle
        tasks = [asyncio.create_task(repeat(work, BACKGROUND_INTERVAL_S)) for work in each_second]
        tasks.append(asyncio.create_task(repeat(self._save_states, SAVE_INTERVAL_S, self._writes.thread)))
        try:
            with single_threaded():  # a pass is too small to share among cores. More workers use them better
                yield
        finally:
            self._last_request = math.inf  # the worker is never idle again, which stops the warming
            for task in tasks:
                task.cancel()
            self._long_jobs.stop()
            await _attempt(self._save_states, self._writes.thread)
            self.store.close()

    async def _replay_elsewhere(self, fitted: Fitted, queries: list[Query]) -> list[Prediction]:
        predictions = await self.in_process(replay, fitted, queries)
        self._predictions.thread.submit(self._tracker.adopt, fitted, predictions)
        return predictions

    def _append(self, submissions: list[Submission]) -> list[Receipt]:
        with self.store.writing(ROW_WAIT_MS) as transaction:
            receipts = answers.append(transaction, submissions)
        for outcome, count in vars(Receipt.total(receipts)).items():
            metrics.answers_that_were(outcome).inc(count)
        return receipts

    def _predict(self, queries: list[Query]) -> list[tuple[Fitted, Prediction | None]]:
        metrics.BATCHES.observe(len(queries))
        with self.store.reading() as transaction:
            fitted = self.model.current(transaction)
            found = self._tracker.predict(fitted, transaction, queries, most_for_each=LONG_JOB_ANSWERS)
        return [(fitted, prediction) for prediction in found]

    def _profiles(self, queries: list[Query]) -> tuple[Fitted, list[Prediction | None]]:
        with self.store.reading() as transaction:
            fitted = self.model.current(transaction)
            return fitted, self._tracker.predict(fitted, transaction, queries, most_in_all=LONG_JOB_ANSWERS)

    def _save_states(self) -> None:
        self._tracker.save_states(self.store)

    def _clear_log(self) -> None:
        if self._log_may_hold_erased:
            self._log_may_hold_erased = cleared = False  # set first, so that no erasure meanwhile is missed
            try:
                cleared = self.store.clear_write_ahead_log()
            finally:
                self._log_may_hold_erased |= not cleared

    def _warm_while_idle(self) -> None:
        saved = self.model.saved

        def may_go_on() -> bool:
            return time.monotonic() - self._last_request > IDLE_AFTER_S and self.model.saved is saved

        if may_go_on():
            with self.store.reading() as transaction:
                fitted = self.model.current(transaction)
            self._warmer.warm(fitted, may_go_on)

    def _replay_ahead(self, fitted: Fitted, user_id: str, unsaved_answers: int) -> None:
        queries = [Query(user_id, Candidates([]))]
        if unsaved_answers > LONG_JOB_ANSWERS or not all(
            replay(fitted, self.store, queries, LONG_JOB_ANSWERS)
        ):
            self._long_jobs.submit(replay, fitted, queries).result()


def replay(fitted: Fitted, store: Store, queries: list[Query], most_for_each: float = math.inf) -> list[Any]:
    """`Tracker.predict` with no cache in memory. The states are saved, for the next request to start from."""
    tracker = Tracker(cache_bytes=0)
    with store.reading() as transaction:
        predictions = tracker.predict(fitted, transaction, queries, most_for_each)
    try:
        tracker.save_states(store)
    except StoreError as error:  # the predictions are right without them
        logger.error(str(error))
    return predictions


async def repeat(work: Callable[[], None], seconds: float, executor: Executor | None = None) -> None:
    """Run `work` on a thread again and again, with a pause before each time, whatever it raises."""
    while True:
        await asyncio.sleep(seconds)
        await _attempt(work, executor)


async def _once_unlocked(change: Callable[[], Awaitable[Result]]) -> Result:
    """Wait for a locked row between transactions, when the change holds no thread and no other row."""
    started = time.monotonic()
    while True:
        try:
            return await change()
        except RowLockedError:
            if time.monotonic() - started > REQUEST_PATIENCE_S:
                raise
        await asyncio.sleep(LOCKED_ROW_INTERVAL_S)


async def _attempt(work: Callable[[], None], executor: Executor | None) -> None:
    try:
        await asyncio.get_running_loop().run_in_executor(executor, work)
    except StoreError as error:
        logger.warning(str(error))
    except Exception:
        logger.exception("A task in the background failed, and will be tried again.")


def _within(transaction: Any, statement: Callable[..., Result], arguments: Any, options: Any) -> Result:
    with transaction as opened:
        return statement(opened, *arguments, **options)
