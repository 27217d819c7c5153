"""How goodfast uses a machine's cores: whole pieces of work side by side, each on one thread.

The threads inside torch and BLAS spin while they wait for each other. On our small products they gain little,
and if another program needs one of the cores, they lose many times as much. Our own threads sleep instead.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, lru_cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Limits:
    """What to put back when the last thread leaves `single_threaded`. Both settings are the process's."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.torch_threads: int | None = None
        self.blas, self.limited = ExitStack(), set[str]()


class _ThisThread(threading.local):
    depth = 0
    is_worker = False
    limited_torch = False


_limits, _this_thread = _Limits(), _ThisThread()


def available_cores() -> int:
    """How many pieces of work may run at once.

    That is bounded by the process's affinity, its container's CPU quota, OMP_NUM_THREADS, and what the user
    gave `torch.set_num_threads`. A piece of work that already runs beside others gets one.
    """
    if _this_thread.is_worker:
        return 1
    bounds = [_permitted_cores()]
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        bounds.append(max(int(asked), 1))
    if torch := _loaded_torch():
        with _limits.lock:
            bounds.append(_limits.torch_threads or torch.get_num_threads())
    return min(bounds)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Inside this block, torch and BLAS use one thread. The user's settings come back afterwards.

    It covers the libraries that are loaded when it is entered, so enter it again after a lazy import.
    """
    with _limits.lock:
        _limits.holders += 1
        _this_thread.depth += 1
    try:
        with _limits.lock:
            _limit_loaded_libraries()
        yield
    finally:
        with _limits.lock:
            _limits.holders -= 1
            _this_thread.depth -= 1
            _restore()


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. They run on `available_cores` threads, each `single_threaded`.

    Torch's grad mode and autocast belong to a thread, so `function` must set its own.
    """
    items = list(items)
    with single_threaded():
        if len(items) < 2 or (cores := available_cores()) == 1:
            return [function(item) for item in items]
        tasks = [_workers(cores).submit(copy_context().run, _work, function, item) for item in items]
        try:
            return [task.result() for task in tasks]
        finally:  # after an error or Ctrl-C, leave nothing running
            wait([task for task in tasks if not task.cancel()])


def _work(function: Callable[[Item], Result], item: Item) -> Result:
    _this_thread.is_worker = True
    with single_threaded():
        return function(item)


@cache
def _workers(count: int) -> ThreadPoolExecutor:
    """The threads are kept, since torch builds its kernels afresh for each new one."""
    return ThreadPoolExecutor(count, "goodfast")


def _limit_loaded_libraries() -> None:
    for library in _blas_libraries(len(sys.modules)):
        if library.filepath not in _limits.limited:
            _limits.limited.add(library.filepath)
            _limits.blas.callback(_set_blas_threads, library, library.num_threads)
            _set_blas_threads(library, 1)
    if torch := _loaded_torch():
        # Torch has a count for each thread, and a new thread starts with the last one that any thread set.
        _limits.torch_threads = _limits.torch_threads or torch.get_num_threads()
        _this_thread.limited_torch = True
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)


def _set_blas_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Newer releases of threadpoolctl ignore every other thread until the first to set a count lets go.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _restore() -> None:
    if _this_thread.limited_torch and not (_this_thread.depth or _this_thread.is_worker):
        _this_thread.limited_torch = False
        if (_limits.torch_threads or 1) > 1:
            sys.modules["torch"].set_num_threads(_limits.torch_threads)
    if not _limits.holders:
        _limits.blas.close()
        _limits.limited.clear()
        _limits.torch_threads = None


def _loaded_torch() -> Any:
    """Torch, or None. It is never imported here, and another thread may be half-way through importing it."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "set_num_threads") else None


@lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> list[Any]:
    """Finding them is slow, so it is done again only when the number of imported `modules` has changed."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _permitted_cores() -> int:
    from joblib import cpu_count  # it reads the affinity and the quota, but is slow to import

    return cpu_count()


def _start_afresh() -> None:
    """A forked process has none of its parent's threads."""
    _limits.lock, _limits.holders = threading.Lock(), _this_thread.depth
    _workers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
