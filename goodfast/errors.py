"""The errors that goodfast raises on purpose. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class GoodfastError(Exception):
    """The base of every error below."""


class DataError(GoodfastError, ValueError):
    """A log cannot be read, or cannot be trained on."""


class MissingColumnError(DataError):
    """A column that was asked for by name is not in the table."""

    column = ""  # the name


class ArgumentError(GoodfastError, ValueError):
    """An option or argument has a value that cannot work."""


class NotFittedError(GoodfastError, ValueError, AttributeError):
    """A tracer was used before `fit` or `load`."""


class ModelFileError(GoodfastError):
    """A saved model is missing, damaged or from a newer release."""


class OutputError(GoodfastError, OSError):
    """A result cannot be written, or writing it would destroy something."""


class BackendError(GoodfastError, RuntimeError):
    """The device or fused path that was asked for cannot be used."""


class TrainingError(GoodfastError, RuntimeError):
    """Training could not produce a model."""


class LeakError(TrainingError):
    """A backbone's prediction depends on something that it must not see."""


def unknown(what: str, value: object, names: list[str]) -> ArgumentError:
    """The error for a name that is not among `names`. It offers the nearest."""
    nearest = get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 30 else ""
    return ArgumentError(f"Unknown {what} {value!r}.{hint}{listed}")


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    names = list(choices)
    if value not in names:
        raise unknown(what, value, names)
