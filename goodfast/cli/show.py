"""Prints results, for people or as JSON."""

import json
from collections.abc import Iterable
from typing import Any

from goodfast.json_values import json_ready
from goodfast.terminal import printable


def _text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in value.items()) or "-"
    return (
        f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)
    )


def show_rows(rows: Iterable[Iterable[Any]]) -> None:
    """Print the rows with their columns aligned."""
    cells = [[printable(_text(value)) for value in json_ready(list(row))] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_records(records: list[dict[str, Any]]) -> None:
    """Print dicts that have the same keys as a table, with those keys as its headings."""
    show_rows([records[0].keys(), *(record.values() for record in records)])


def show(result: dict[str, Any], as_json: bool) -> None:
    """Print a command's result. For people, its lists of records come first, as tables."""
    if as_json:
        print(json.dumps(json_ready(result)))
        return
    tables = [
        value for value in result.values() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    for table in tables:
        show_records(table)
        print()
    show_rows((name, value) for name, value in result.items() if not isinstance(value, list))
