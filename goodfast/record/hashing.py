"""Hashes of ids, of the questions that students were asked, and of a whole log."""

from collections.abc import Iterable
from decimal import Decimal
from hashlib import blake2b

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.progress import tracked

_NUMBER = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_PLAIN_NUMBER = r"0|[1-9][0-9]*"
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def plainly_spelled(names: pd.Index) -> np.ndarray:
    """The names, with one spelling for each number: 007, 7.0 and 7e0 all become 7."""
    spelled = names.to_numpy(object, copy=True)
    if len(names):
        for i in np.flatnonzero(names.str.fullmatch(_NUMBER) & ~names.str.fullmatch(_PLAIN_NUMBER)):
            whole, _, fraction = format(Decimal(spelled[i]), "f").partition(".")
            spelled[i] = f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return spelled


def hash_names(names: Iterable[str]) -> np.ndarray:
    """A uint64 for each name, which is the same in every process and release."""
    digests = (blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest() for name in names)
    return np.fromiter(digests, "V8").view("<u8")


def salted(hashes: np.ndarray, salt: bytes) -> np.ndarray:
    """The hashes hashed again under a key, as int64, so that two models' students cannot be matched."""
    digests = (blake2b(value, digest_size=8, key=salt).digest() for value in hashes.view("V8").tolist())
    return np.fromiter(digests, "V8").view("<i8")


def scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, after which a sum of values says nothing simple about its parts."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def hash_questions(names: pd.Index) -> np.ndarray:
    """A uint32 for each question. Sums of these wrap round, so a history's hash can be added to later."""
    return hash_names(plainly_spelled(names)).astype(np.uint32)


def hash_in_place(question: np.ndarray, position: np.ndarray) -> np.ndarray:
    """A uint32 for each pair of a question's hash and its position in a history."""
    return scramble(position.astype(np.uint64) * _GOLDEN_RATIO + question).astype(np.uint32)


def hash_log(log: Log, with_marks: bool = False) -> str:
    """A hash of what training reads, by which a run knows its own log.

    Unless `with_marks`, it holds only two bytes that depend on the marks, and so may be saved with a model.
    Those notice all but one change in 65,000, and are too few to spell a history out.
    """
    digest, marks = blake2b(digest_size=16), blake2b(digest_size=16 if with_marks else 2)
    names = [hash_names(index.tolist()) for index in (log.students, log.questions, log.concepts)]
    rows: list[np.ndarray | None] = [log.student, log.question, log.concept_set, log.answered, log.repeat]
    rows += [log.timestamp, log.elapsed_ms, log.bundle]
    for name in log.schema.features:
        values = log.extra[name]
        if isinstance(values, pd.Categorical):
            rows += [hash_names(map(str, values.categories)), values.codes]
        else:
            rows.append(values)
    columns = (*names, log.concept_sets, *rows, np.array([log.timestamps_mark_start, log.has_questions]))
    parts = [*((digest, column) for column in columns), (marks, log.correct), (marks, log.credit)]
    for part, column in tracked(parts, "Fingerprinting the log", len(parts)):
        part.update(b"" if column is None else np.ascontiguousarray(column).data)
    return digest.hexdigest() + marks.hexdigest()
