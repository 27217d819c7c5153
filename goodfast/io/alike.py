"""Reads a later log with the options that were remembered from an earlier one."""

from contextlib import suppress
from typing import Any

from goodfast.data.log import Log
from goodfast.errors import DataError, MissingColumnError
from goodfast.io.options import ReadOptions
from goodfast.io.read import read_log

# These say what the answers mean, and so hold for every log. The others may have fitted only one file.
_MEANING = ("concept_separator", "timestamps", "merge", "pass_mark")


def read_alike(source: Any, remembered: dict[str, Any], given: dict[str, Any]) -> Log:
    """The `given` options always hold. If no reading works, the error is that of the remembered one."""
    meaning = {name: value for name, value in remembered.items() if name in _MEANING}
    if remembered == meaning:
        return read_log(source, **meaning | given)
    columns = ReadOptions(columns=remembered.get("columns")).columns
    # UTF-8 goes first: it fails on other text, where another encoding would misread it silently.
    in_own_encoding = [remembered] if "encoding" in remembered else []
    for options in (remembered | {"encoding": "utf-8"}, meaning, *in_own_encoding):
        with suppress(DataError):
            return _with_present_columns(source, options, columns or {}, given)
    return read_log(source, **remembered | given)


def _with_present_columns(
    source: Any, options: dict[str, Any], columns: dict[str, str], given: dict[str, Any]
) -> Log:
    """Only a name that the log lacks is let go. Otherwise another column could stand in for one it has."""
    try:
        return read_log(source, **options | {"columns": columns or None} | given)
    except MissingColumnError as error:
        present = {role: name for role, name in columns.items() if name != error.column}
        if present == columns:
            raise
        return _with_present_columns(source, options, present, given)
