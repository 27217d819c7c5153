"""The errors that goodfast raises on purpose. The command line prints them without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class GoodfastError(Exception):
    """The base of every error below."""


class DataError(GoodfastError, ValueError):
    """A log cannot be read, or cannot be trained on."""


class MissingColumnError(DataError):
    """A column that was asked for by name is not in the table."""


class ArgumentError(GoodfastError, ValueError):
    """An option or argument has a value that cannot work."""


class ModelFileError(GoodfastError):
    """A saved model is missing, damaged or from a newer release."""


class OutputError(GoodfastError, OSError):
    """A result cannot be written, or writing it would destroy something."""


class StoreError(GoodfastError):
    """The database of students cannot be opened, read or written."""


class BackendError(GoodfastError, RuntimeError):
    """The device or fused path that was asked for cannot be used."""


class TrainingError(GoodfastError, RuntimeError):
    """Training could not produce a model."""


class LeakError(TrainingError):
    """A backbone's prediction depends on something that it must not see."""


class OutOfMemoryError(GoodfastError, MemoryError):
    """The machine or the GPU has too little memory for the job."""


def __getattr__(name: str) -> Any:
    """`NotFittedError` is made on first use: it derives from scikit-learn's, which is slow to import."""
    if name != "NotFittedError":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sklearn import exceptions

    members = {"__module__": __name__, "__doc__": "A tracer was used before `fit` or `load`."}
    return globals().setdefault(name, type(name, (GoodfastError, exceptions.NotFittedError), members))


# Torch reports these as a plain RuntimeError on a CPU.
_TORCH_LACKS_MEMORY = re.compile(
    "can't allocate memory|not enough memory|out of memory|size calculation overflowed|bad_alloc"
)


@contextmanager
def explaining_shortages() -> Iterator[None]:
    """Turn a lack of torch into `BackendError`, and each library's lack of memory into `OutOfMemoryError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        raise BackendError(
            "This needs PyTorch, which is not installed. Without it, goodfast only uses a trained default "
            "model on the CPU. `pip install .` installs everything."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _TORCH_LACKS_MEMORY.search(str(error))):
            raise
        raise OutOfMemoryError(
            "There is not enough memory. Try a smaller batch_size, window or d_model, or a part of the log."
        ) from error


def unknown(what: str, value: object, names: list[str]) -> ArgumentError:
    """The error for a name that is not among `names`. It offers the nearest."""
    nearest = get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 30 else ""
    return ArgumentError(f"Unknown {what} {value!r}.{hint}{listed}")


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise `ArgumentError` unless `value` is one of `choices`. `what` names the thing in the message."""
    names = list(choices)
    if value not in names:
        raise unknown(what, value, names)


def require_whole_number(name: str, value: object, least: int) -> None:
    """Raise `ArgumentError` unless the argument called `name` is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
