"""The table of DisKT and CL4KT. Its names are common ones, and its zeros for "no time" are read as such."""

from goodfast.io.formats.table import read
from goodfast.io.tables import Table

__all__ = ["NAMES", "read", "recognises"]

NAMES = ("user_id", "item_id", "timestamp", "correct", "skill_id")


def recognises(table: Table) -> bool:
    """Whether the table has exactly DisKT's columns."""
    return tuple(table.names) == NAMES
