"""The command line: it parses arguments and prints. Heavy imports wait until a command needs them."""

import logging
import os
import sys

from goodfast.cli import evaluation, logs, setup, teaching, training  # noqa: F401 (each adds its commands)
from goodfast.cli.app import app
from goodfast.errors import GoodfastError


def main() -> None:
    logger = logging.getLogger("goodfast")
    logger.addHandler(logging.StreamHandler())
    # Under torchrun, one process speaks for all.
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        app(prog_name="goodfast")
    except GoodfastError as error:
        sys.exit(f"Error: {error}")
