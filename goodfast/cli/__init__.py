"""The command line: it parses arguments and prints. Heavy imports wait until a command needs them."""

import logging
import os
import sys

# Each module adds its commands as it is imported, and `--help` lists them in this order.
from goodfast.cli import (  # noqa: F401  # isort: skip
    logs,
    training,
    updating,
    scoring,
    evaluation,
    reproduce,
    teaching,
    serve,
    setup,
)
from goodfast.cli.app import app
from goodfast.errors import GoodfastError, explaining_shortages
from goodfast.terminal import printable_lines


class _PrintableFormatter(logging.Formatter):
    """Messages quote ids and column names from the user's files, which may hold control codes."""

    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def main() -> None:
    """Run the `goodfast` command. A mistake ends it with one message and a non-zero status."""
    logger, handler = logging.getLogger("goodfast"), logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    logger.addHandler(handler)
    # Under torchrun, one process speaks for all.
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with explaining_shortages():
            app(prog_name="goodfast")
    except GoodfastError as error:
        sys.exit(printable_lines(f"Error: {error}"))
