"""Brings a model that an earlier release saved up to the current format, without changing its predictions.

Each step edits a freshly read `Checkpoint` in place. The folder itself is never changed.
"""

from collections.abc import Callable

from goodfast.checkpoint.folder import FORMAT_VERSION, Checkpoint


def _add_weight_decay(checkpoint: Checkpoint) -> None:
    checkpoint.description["settings"]["weight_decay"] = None


# For each format version, the steps that lead to the next one, in order.
STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {
    1: [
        _add_weight_decay,
    ],
}


def migrate(checkpoint: Checkpoint) -> Checkpoint:
    """Apply every step from the checkpoint's own format version onwards, and return it."""
    for version in range(checkpoint.description["format_version"], FORMAT_VERSION):
        for step in STEPS[version]:
            step(checkpoint)
    return checkpoint
