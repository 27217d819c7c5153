"""A progress bar on standard error for any stage that turns out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

SECONDS_BEFORE_SHOWING = 1.0
_hidden = ContextVar("hidden", default=False)
_terminal = threading.Lock()  # held by the one bar that is on the screen


@contextmanager
def bars_hidden(hidden: bool = True) -> Iterator[None]:
    """Inside this block, show no bar if `hidden` is true. A block that draws its own bar uses it too."""
    token = _hidden.set(hidden or _hidden.get())
    try:
        yield
    finally:
        _hidden.reset(token)


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work that is done, out of `total`.

    The bar appears once the stage has run for a second, and only on a terminal, so a short stage costs
    nothing. While one bar is on the screen, no other appears.
    """
    start, done, hidden = time.monotonic(), 0.0, _hidden.get()
    turn = threading.Lock()  # several threads may call `advance`
    show: Callable[[float], None] | None = None
    with ExitStack() as on_exit:

        def advance(amount: float) -> None:
            nonlocal done, show
            with turn:
                done += amount
                if show is None and not hidden and time.monotonic() - start >= SECONDS_BEFORE_SHOWING:
                    show = _open_bar(description, total, on_exit)
                if show is not None:
                    show(done)

        yield advance


def tracked(items: Iterable[Item], description: str, total: float | None) -> Iterator[Item]:
    """Pass on `items`, of which there are `total`, with a `progress_bar`."""
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)


def _open_bar(description: str, total: float | None, on_exit: ExitStack) -> Callable[[float], None] | None:
    if not (sys.stderr and sys.stderr.isatty()) or not _terminal.acquire(blocking=False):
        return None
    on_exit.callback(_terminal.release)
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn(description, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = on_exit.enter_context(bar).add_task(description, total=total)
    return lambda done: bar.update(task, completed=done)
