"""Migrations of the record of how the training log was read."""

from collections.abc import Callable

from goodfast.checkpoint.folder import Checkpoint
from goodfast.data.schema import Schema


def _reading_options_to_schema(checkpoint: Checkpoint) -> None:
    description = checkpoint.description
    description["schema"] = Schema().with_options(description.pop("reading")).to_json()


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {1: [_reading_options_to_schema]}
