"""The JSON types of a request's fields, and the limits on their sizes.

What a value means, and whether an answer may have it, is for `goodfast.io.single_values` to say.
"""

import re
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from goodfast.io.single_values import id_text

MAX_LIST = 1000  # answers, questions or students in one request
MAX_ID_LENGTH = 256
MAX_FEATURES = 64

# Control characters, and halves of a surrogate pair, which JSON can spell but a database cannot hold.
_NOT_TEXT = re.compile("[\x00-\x1f\ud800-\udfff]")


def _text(value: str) -> str:
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_ID_LENGTH} characters")
    if _NOT_TEXT.search(value):
        raise ValueError("it holds a control character")
    return value


def checked_id(value: Any) -> str:
    """An id as the readers give it, so that 7 and "7" agree. Raises `ValueError` if it cannot be one."""
    if type(value) is float and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    if type(value) not in (str, int):
        raise ValueError("an id is text or a whole number")
    if not (text := _text(id_text(value))):
        raise ValueError("an id cannot be empty")
    return text


def _id_in_path(value: str) -> str:
    return checked_id(unquote(value, errors="strict"))


def _concepts(value: Any) -> str | list[str]:
    if isinstance(value, list):
        return [checked_id(concept) for concept in value]
    return "" if value == "" else checked_id(value)


def _one_of(kinds: dict[str, tuple[type, ...]], **schema: Any) -> tuple[Any, ...]:
    """The annotations of a field that has one of these JSON types, which are given with Python's for each."""
    allowed = {kind for several in kinds.values() for kind in several}

    def check(value: Any) -> Any:
        if type(value) not in allowed:
            raise ValueError(f"it must be a {' or a '.join(kinds)}")
        return _text(value) if type(value) is str else value

    return _checked(check, {"type": list(kinds), **schema})


def _checked(check: Any, schema: dict[str, Any]) -> tuple[Any, ...]:
    """One function checks a field, so that an error has one plain message and not one for each type."""
    return PlainValidator(check), WithJsonSchema(schema)


_ID = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}
_TIME = "ISO 8601 text, which is UTC if it has no zone, or a number as in the model's training log."
_NUMBER: dict[str, tuple[type, ...]] = {"number": (int, float)}
Item = TypeVar("Item")

Id = Annotated[str, *_checked(checked_id, _ID)]
IdInPath = Annotated[str, *_checked(_id_in_path, _ID | {"type": "string"})]
IdInQuery = Annotated[str, *_checked(checked_id, _ID | {"type": "string"})]
Mark = Annotated[Any, *_checked(lambda value: value, {"enum": [True, False, 1, 0]})]
Duration = Annotated[Any, *_one_of(_NUMBER | {"string": (str,)})]
Credit = Annotated[Any, *_one_of(_NUMBER, minimum=0, maximum=1, description="The share of full marks.")]
Timestamp = Annotated[Any, *_one_of({"string": (str,)} | _NUMBER, description=_TIME)]
TimestampInQuery = Annotated[str, Field(description=_TIME)]
Concepts = Annotated[Any, *_checked(_concepts, {"type": ["array", "string", "integer"], "items": _ID})]
FeatureValue = Annotated[Any, *_one_of(_NUMBER | {"string": (str,), "boolean": (bool,)})]
Features = Annotated[
    dict[Annotated[str, AfterValidator(checked_id)], FeatureValue | None], Field(max_length=MAX_FEATURES)
]
ShortList = Annotated[list[Item], Field(max_length=MAX_LIST, fail_fast=True)]
