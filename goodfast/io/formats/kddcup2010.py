"""KDD Cup 2010: DataShop's student-step export, with the first attempt marked 1 or 0."""

from goodfast.io.formats.datashop import NAMES, read
from goodfast.io.tables import Table

__all__ = ["NAMES", "read", "recognises"]


def recognises(table: Table) -> bool:
    """Whether the table has KDD Cup 2010's columns."""
    return table.has("Anon Student Id", "Problem Name", "Step Name", "Correct First Attempt")
