"""Runs long jobs in other processes. On a thread they would hold Python's lock, and stall every request."""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from goodfast.cores import single_threaded
from goodfast.fitted import Fitted
from goodfast.serve.orphans import end_with_parent
from goodfast.serve.store.database import REQUEST_PATIENCE_S, Store

Result = TypeVar("Result")

PROCESSES = 2  # so that one report does not hold up every long history
NICENESS = 5
IDLE_FOR_S = 60


class LongJobs:
    """Processes that start when they are needed, and end when they have been idle for a minute.

    Args:
        store: the address of the store, which each process opens for itself.
    """

    def __init__(self, store: str) -> None:
        self._store, self._lock = store, threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._unfinished: set[Future[Any]] = set()
        self._last_finished = 0.0

    def submit(self, job: Callable[..., Result], fitted: Fitted, *arguments: Any) -> "Future[Result]":
        """Call `job(fitted, store, *arguments)`, where `job` is a function at the top of a module."""
        call = partial(_run, job, _pickled(fitted), self._store, arguments)
        with self._lock:
            try:
                future = self._started_pool().submit(call)
            except BrokenProcessPool:  # a process was killed, as for lack of memory
                self._pool = None
                future = self._started_pool().submit(call)
            self._unfinished.add(future)
        future.add_done_callback(self._finished)
        return future

    def stop_if_idle(self) -> None:
        """Give the processes' memory back, unless they have had work lately."""
        with self._lock:
            if self._pool and not self._unfinished and time.monotonic() - self._last_finished > IDLE_FOR_S:
                self._pool.shutdown(wait=False)
                self._pool = None
                _pickled.cache_clear()

    def stop(self) -> None:
        """End the processes now. A job holds nothing that could be lost."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            for process in list(pool._processes.values()):  # Python 3.14 calls this `terminate_workers`
                process.terminate()
            pool.shutdown(cancel_futures=True)

    def _started_pool(self) -> ProcessPoolExecutor:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), _start_process)
        return self._pool

    def _finished(self, future: "Future[Any]") -> None:
        self._last_finished = time.monotonic()
        self._unfinished.discard(future)


def _start_process() -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker, which then stops this process
    # A report's warnings advise on a command's options, and may quote ids. Neither belongs in this log.
    logging.getLogger("goodfast").setLevel(logging.ERROR)
    if hasattr(os, "nice"):
        os.nice(NICENESS)


_pickled = lru_cache(maxsize=1)(pickle.dumps)
_unpickled = lru_cache(maxsize=1)(pickle.loads)


@cache
def _opened(address: str) -> Store:
    return Store(address, create=False, patience_s=REQUEST_PATIENCE_S)


def _run(job: Callable[..., Result], model: bytes, store: str, arguments: tuple[Any, ...]) -> Result:
    fitted = _unpickled(model)
    with single_threaded():
        return job(fitted, _opened(store), *arguments)
