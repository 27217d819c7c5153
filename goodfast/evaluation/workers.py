"""Makes runs side by side, in processes. Threads would have to share torch's one random state."""

import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import joblib
import torch

from goodfast.cores import available_cores, single_threaded
from goodfast.errors import TrainingError
from goodfast.hardware import seeded
from goodfast.training import distributed

Result = TypeVar("Result")
in_worker = ContextVar("in_worker", default=False)


def can_fork() -> bool:
    """Whether a worker can be a copy of this process.

    A copy starts at once, runs no script again, and has a notebook's classes and settings as they are now.
    CUDA and the system libraries of macOS do not survive it.
    """
    alone = distributed.processes() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and alone and not torch.cuda.is_available()


def as_they_finish(work: Sequence[Callable[[], Result]], jobs: int | None) -> Iterator[tuple[int, Result]]:
    """Each task's place in `work`, and its result. `jobs` run at once, or by default one for each core."""
    width = min(jobs or (available_cores() if can_fork() else 1), len(work))
    if width < 2:
        yield from enumerate(task() for task in work)
    elif can_fork():
        yield from _in_forks(work, width, last_round=2 * width - 1 if jobs is None else width)
    else:
        pool = joblib.Parallel(width, max_nbytes=None, return_as="generator")
        yield from enumerate(pool(joblib.delayed(_as_worker)(task) for task in work))


def _in_forks(
    work: Sequence[Callable[[], Result]], width: int, last_round: int
) -> Iterator[tuple[int, Result]]:
    """The `last_round` tasks share the cores, so that none stands idle while one task finishes alone."""
    context, threads = multiprocessing.get_context("fork"), max(available_cores() // width, 1)
    processes: dict[Connection, Any] = {}
    busy: dict[Connection, int] = {}

    def idle_worker() -> Connection:
        if idle := processes.keys() - busy.keys():
            return idle.pop()
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(work, theirs, [ours, *processes], threads), daemon=True
        )
        # Holding the lock on the random state ensures that no other thread holds it in the copy.
        with seeded(0, torch.device("cpu")):
            process.start()
        processes[ours] = process
        theirs.close()
        return ours

    started = 0
    try:
        while busy or started < len(work):
            while started < len(work) and (
                len(busy) < width or len(busy) + len(work) - started <= last_round
            ):
                worker = idle_worker()
                worker.send(started)
                busy[worker], started = started, started + 1
            for worker in wait(list(busy)):  # type: ignore[assignment]
                yield busy.pop(worker), _received(worker)
    finally:  # also after an error or Ctrl-C
        for worker, process in processes.items():
            process.kill()
            process.join()
            worker.close()


def _received(worker: Connection) -> Any:
    try:
        result, error = worker.recv()
    except (EOFError, ConnectionError):
        raise TrainingError(
            "A process that trains a run was stopped, most likely for lack of memory. Train fewer at once, "
            "as with --jobs 1 (jobs=1 in Python)."
        ) from None
    if error is not None:
        raise error
    return result


def _serve(
    work: Sequence[Callable[[], Any]], parent: Connection, others: list[Connection], threads: int
) -> None:
    """A worker's whole life. It ends when the parent's end of the pipe closes, so it is never left behind."""
    for end in others:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.environ["OMP_NUM_THREADS"] = str(threads)
    try:
        while True:
            task = work[parent.recv()]
            reply: tuple[Any, Exception | None]
            try:
                reply = _as_worker(task), None
            except Exception as error:
                reply = None, _sendable(error)
            sys.stdout.flush()  # what a user's backbone printed
            parent.send(reply)
    except (EOFError, ConnectionError):
        return


def _as_worker(task: Callable[[], Result]) -> Result:
    in_worker.set(True)
    with single_threaded():
        return task()


def _sendable(error: Exception) -> Exception:
    """The error with its traceback as a note, since a traceback cannot be sent to another process."""
    story = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(f"In the process that made the run:\n{story}")
    return error
