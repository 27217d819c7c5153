"""Small helpers for the tests of reading."""

import io
import re

import pandas as pd
import pytest

from goodfast.data.schema import Schema
from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.single_values import parse_timestamp


def answers(log):
    """(student, question, concepts joined by +, correct) for each answer, in the log's order."""
    sets = ["+".join(log.concepts[c] for c in members if c >= 0) for members in log.concept_sets]
    columns = log.students[log.student], log.questions[log.question], [sets[s] for s in log.concept_set]
    return list(zip(*columns, log.correct.tolist(), strict=True))


def save(folder, text, name="log.csv", encoding="utf-8"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read_rows(header, *rows, **options):
    """A log from comma-separated rows, without a file."""
    frame = pd.read_csv(io.StringIO("\n".join([header, *rows])), dtype=str, keep_default_na=False)
    return read_log(frame, **options)


def one_student(**columns):
    """A frame of different questions, all correct, with these further columns."""
    size = len(next(iter(columns.values())))
    return pd.DataFrame(
        {"user_id": "a", "question_id": [f"q{i}" for i in range(size)], "correct": 1, **columns}
    )


def time_ms(value):
    return parse_timestamp(value, Schema())


def refusal(source, **options):
    """The message with which reading stops."""
    with pytest.raises(DataError) as raised:
        read_log(source, **options)
    return str(raised.value)


def advised(message, option, which=0):
    """The value that a message gives for an option, as a shell would pass it on."""
    flag = "--" + option.replace("_", "-")
    return {option: "".join(re.findall(rf"{flag} (?:'([^']*)'|(\S*[^\s.,]))", message)[which])}


def marks(log):
    """(student, question, correct, credit) for each answer, in the log's order."""
    credit = [None] * len(log) if log.credit is None else log.credit.astype(float).round(3).tolist()
    return [(s, q, right, share) for (s, q, _, right), share in zip(answers(log), credit, strict=True)]
