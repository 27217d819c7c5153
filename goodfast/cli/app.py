"""The `goodfast` program, and what its commands share."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import goodfast

if TYPE_CHECKING:
    from goodfast.data.log import Log
    from goodfast.tracer import Tracer

Given = dict[str, Any]
logger = logging.getLogger("goodfast")
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"goodfast {goodfast.__version__}")
        raise typer.Exit


@app.callback()
def goodfast_command(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Knowledge tracing: from a student's earlier answers, predict the next."""


def noted(log: "Log") -> "Log":
    """Tell the user which of the log's rows were merged or skipped, and return the log."""
    from goodfast.io.summary import log_reading_notes

    return log_reading_notes(log, describe=False)


def opened(model: Path, log: Path | list[Path], running: Given, reading: Given) -> tuple["Tracer", "Log"]:
    """Load a model with the `running` options, and read a log as that model reads it."""
    from goodfast.tracer import Tracer

    tracer = Tracer.load(model, **running)
    return tracer, noted(tracer.read(log, **reading))
