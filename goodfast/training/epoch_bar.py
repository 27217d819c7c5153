"""The progress bar, on standard error."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


def with_progress(
    run: Callable[[Callable[[float], None]], Iterable[dict[str, Any]]], name: str, most: int, show: bool
) -> Iterator[dict[str, Any]]:
    """Pass on the epochs of `run`, which is given a function that moves the bar by a share of an epoch.

    Where standard error is no terminal, each epoch gets a line instead.
    """
    console = Console(stderr=True, quiet=not show, highlight=False, markup=False)
    columns = (
        TextColumn(name, markup=False),
        BarColumn(),
        TextColumn("{task.description}"),
        TimeElapsedColumn(),
    )
    live = show and console.is_interactive
    with Progress(*columns, console=console, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=most)
        for figures in run(lambda share: bar.advance(task, share)):
            said = "epoch {epoch}  loss {loss:.4f}".format(**figures)
            if not math.isnan(figures["validation_auc"]):
                said += "  validation AUC {validation_auc:.4f}".format(**figures)
            bar.update(task, completed=figures["epoch"], description=said)
            if not live and not console.is_jupyter:
                console.print(f"{name}  {said}", soft_wrap=True)
            yield figures
