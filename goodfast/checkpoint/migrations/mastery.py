"""Migrations of mastery's tables."""

from collections.abc import Callable

from goodfast.checkpoint.folder import Checkpoint

STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {}
