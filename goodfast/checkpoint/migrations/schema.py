"""Migrations of the record of how the training log was read."""

from collections.abc import Callable

from goodfast.checkpoint.folder import Checkpoint
from goodfast.data.schema import Schema


def _reading_options_to_schema(checkpoint: Checkpoint) -> None:
    description = checkpoint.description
    description["schema"] = Schema().with_options(description.pop("reading")).to_json()


def _verdicts_to_option(checkpoint: Checkpoint) -> None:
    """A model that was trained on merged rows goes on merging them, as the option `repeats` would."""
    schema = checkpoint.description["schema"]
    merged = {kind for kind, verdict in schema.pop("verdicts", {}).items() if verdict == "copies"}
    if merged & {"equal", "consecutive"}:
        schema["repeats"] = "copies"
    elif merged & {"another concept", "another concept later"} and schema.get("repeats") != "together":
        schema["repeats"] = "concepts"


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {
    1: [_reading_options_to_schema],
    2: [_verdicts_to_option],
}
