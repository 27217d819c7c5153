"""The bodies and parameters of requests and responses, with their limits. /openapi.json is made from them."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict  # before Python 3.12, pydantic needs this one

from goodfast.io.cells import id_text

MAX_BODY_BYTES = 1 << 20
MAX_LIST = 1000  # answers, or questions, in one request
MAX_ID_LENGTH = 256
MAX_CONCEPTS = 64
MAX_FEATURES = 64
MAX_NUMBER = 1e30  # models compute in 32 bits

# An exported log has a column for each feature after these, so no feature may take one of their names.
EXPORTED_COLUMNS = (
    "user_id", "question_id", "concept_id", "correct", "timestamp", "elapsed_ms",
    "record_id", "bundle_id", "goodfast_order",
)  # fmt: skip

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


def id_in_path(value: str) -> str:
    """`checked_id`, for an id that is still percent-encoded."""
    return checked_id(unquote(value, errors="strict"))


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) <= MAX_NUMBER:
        raise ValueError(f"it must be a number, no larger than {MAX_NUMBER:g}")
    return value


def _correct(value: Any) -> int:
    if value not in (0, 1):
        raise ValueError("it must be true, false, 1 or 0")
    return int(value)


def _timestamp(value: Any) -> datetime | float:
    if type(value) is not str:
        return _number(value)
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        raise ValueError("it must be a number, or ISO 8601 text like 2025-03-01T09:30:00Z") from None


def _timestamp_in_query(value: str) -> datetime | float:
    try:
        number = float(value)
    except ValueError:
        return _timestamp(value)
    return _number(number)


def _concepts(value: Any) -> str | list[str]:
    if not isinstance(value, list):
        return "" if value == "" else checked_id(value)
    if len(value) > MAX_CONCEPTS:
        raise ValueError(f"it has more than the limit of {MAX_CONCEPTS} concepts")
    return [checked_id(concept) for concept in value]


def _feature_name(value: str) -> str:
    if (name := checked_id(value)).lower() in EXPORTED_COLUMNS:
        raise ValueError("a feature cannot have the name of a standard column")
    return name


def _feature_value(value: Any) -> Any:
    return _text(value) if type(value) is str else float(value if type(value) is bool else _number(value))


def _checked(check: Any, schema: dict[str, Any]) -> tuple[Any, ...]:
    """One function checks a field, so that an error has one plain message and not one for each type."""
    return PlainValidator(check), WithJsonSchema(schema)


_ID = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}
_TIME = "ISO 8601 text, which is UTC if it has no zone, or a number as in the model's training log."

Id = Annotated[str, *_checked(checked_id, _ID)]
IdInPath = Annotated[str, *_checked(id_in_path, _ID | {"type": "string"})]
IdInQuery = Annotated[str, *_checked(checked_id, _ID | {"type": "string"})]
Timestamp = Annotated[Any, *_checked(_timestamp, {"type": ["string", "number"], "description": _TIME})]
TimestampInQuery = Annotated[Any, *_checked(_timestamp_in_query, {"type": "string", "description": _TIME})]
Concepts = Annotated[
    Any,
    *_checked(_concepts, {"type": ["array", "string", "integer"], "items": _ID, "maxItems": MAX_CONCEPTS}),
]
FeatureValue = Annotated[Any, *_checked(_feature_value, {"type": ["number", "string", "boolean"]})]
Features = Annotated[
    dict[Annotated[str, AfterValidator(_feature_name)], FeatureValue | None], Field(max_length=MAX_FEATURES)
]


@with_config(ConfigDict(extra="forbid"))
class Answer(TypedDict):
    """One answer. Send a `record_id`, so that a request that is sent again counts once."""

    question_id: Id
    correct: Annotated[int, *_checked(_correct, {"enum": [True, False, 1, 0]})]
    record_id: NotRequired[Id | None]
    concepts: NotRequired[Concepts | None]
    timestamp: NotRequired[Timestamp | None]
    elapsed_ms: NotRequired[Annotated[float, Field(strict=True, ge=0, le=MAX_NUMBER)] | None]
    bundle_id: NotRequired[Id | None]
    features: NotRequired[Features | None]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


AnswerList = Annotated[list[Answer], Field(max_length=MAX_LIST, fail_fast=True)]
OneOrMoreAnswers = Annotated[
    AnswerList, BeforeValidator(_as_list, json_schema_input_type=Answer | AnswerList)
]


@with_config(ConfigDict(extra="forbid"))
class Questions(TypedDict):
    """The questions to predict, each as if it came next.

    `concepts` has an entry for each question. With the `bundle_id` of the student's last answers, the
    questions do not see those. `features` holds the extra inputs that are known before an answer.
    """

    question_ids: Annotated[list[Id], Field(max_length=MAX_LIST, fail_fast=True)]
    concepts: NotRequired[Annotated[list[Concepts | None], Field(max_length=MAX_LIST, fail_fast=True)] | None]
    timestamp: NotRequired[Timestamp | None]
    bundle_id: NotRequired[Id | None]
    features: NotRequired[Features | None]


class MasteryOptions(BaseModel, extra="forbid"):
    """The options of `Student.mastery_table`."""

    concepts: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)
    timestamp: TimestampInQuery | None = None


class RecommendationOptions(BaseModel, extra="forbid"):
    """The options of `Student.recommend`."""

    count: int = Field(10, ge=1, le=MAX_LIST)
    target: float = Field(0.7, ge=0, le=1)
    concept: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)
    exclude_seen: bool = False
    timestamp: TimestampInQuery | None = None
    goal: Literal["learn", "review"] = "learn"
    among: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)


class Receipt(TypedDict):
    """How many of the answers were stored, and how many were left out as repeats of stored ones."""

    stored: int
    repeated: int


class Probabilities(TypedDict):
    """For each question, the chance of a right answer.

    `unknown` appears if the model knows neither some questions nor their concepts. Each is predicted as an
    average question.
    """

    probabilities: list[float]
    unknown: NotRequired[list[str]]


class Recommendation(TypedDict):
    """A question to practise, and why."""

    question_id: str
    concept_id: str
    probability: float
    seen: bool
    reason: str


class Recommendations(TypedDict):
    """The questions to practise next, best first."""

    recommendations: list[Recommendation]


class ConceptMastery(TypedDict):
    """What the student has shown on a concept. The estimates are null if they have not attempted it."""

    concept_id: str
    mastery: float | None
    low: float | None
    high: float | None
    answers: int
    last_seen: datetime | None
    status: str


class Mastery(TypedDict):
    """An entry for each concept."""

    mastery: list[ConceptMastery]


class StoredAnswer(TypedDict):
    """An answer as it is stored. It can be posted again as it is."""

    question_id: str
    correct: bool
    record_id: str | None
    concepts: list[str]
    timestamp: datetime | None
    elapsed_ms: float | None
    bundle_id: str | None
    features: dict[str, float | str] | None


class StudentRecord(TypedDict):
    """All that is stored about a student: their answers, in the order in which they arrived."""

    user_id: str
    answers: list[StoredAnswer]


class ModelInUse(TypedDict):
    """The model that is answering. It is `outdated` if its folder now holds one that was refused."""

    name: str
    fingerprint: str
    outdated: bool


class Health(TypedDict):
    """The service is running, and can read its store."""

    status: Literal["ok"]
    version: str
    model: ModelInUse


class Problem(TypedDict):
    """`loc` is the path to the field at fault, as in ["body", 0, "correct"]."""

    loc: list[str | int]
    msg: str


class Problems(TypedDict):
    """Why a request was refused."""

    detail: list[Problem]
