"""The bodies and queries of requests."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, with_config
from typing_extensions import TypedDict  # before Python 3.12, pydantic needs this one

from goodfast.serve.messages.fields import (
    MAX_LIST,
    Concepts,
    Credit,
    Duration,
    Features,
    Id,
    IdInQuery,
    Mark,
    ShortList,
    Timestamp,
    TimestampInQuery,
)
from goodfast.teaching.recommend import GOALS

_no_other_fields = with_config(ConfigDict(extra="forbid"))


@_no_other_fields
class Answer(TypedDict):
    """One answer. Send a `record_id`, so that a request that is sent again counts once."""

    question_id: Id
    correct: Mark
    credit: NotRequired[Credit | None]
    record_id: NotRequired[Id | None]
    concepts: NotRequired[Concepts | None]
    timestamp: NotRequired[Timestamp | None]
    elapsed_ms: NotRequired[Duration | None]
    bundle_id: NotRequired[Id | None]
    features: NotRequired[Features | None]


@_no_other_fields
class Correction(TypedDict):
    """A new mark for a stored answer, or `void`. Name the question if several answers share the record id."""

    user_id: Id
    record_id: Id
    question_id: NotRequired[Id | None]
    correct: NotRequired[Mark | None]
    credit: NotRequired[Credit | None]
    void: NotRequired[StrictBool]


@_no_other_fields
class QuestionChange(TypedDict):
    """A question to offer. It keeps the concepts and the course that it has, unless others are given."""

    question_id: Id
    concepts: NotRequired[Concepts | None]
    course: NotRequired[Id | None]
    retired: NotRequired[StrictBool]


def _one_or_more(item: Any) -> Any:
    def as_list(value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    return BeforeValidator(as_list, json_schema_input_type=item | ShortList[item])


Answers = Annotated[ShortList[Answer], _one_or_more(Answer)]
Corrections = Annotated[ShortList[Correction], _one_or_more(Correction)]
QuestionChanges = Annotated[ShortList[QuestionChange], _one_or_more(QuestionChange)]


@_no_other_fields
class Questions(TypedDict):
    """The questions to predict, each as if it came next.

    `concepts` has an entry for each question. With the `bundle_id` of the student's last answers, the
    questions do not see those. `features` holds the extra inputs that are known before an answer.
    """

    question_ids: ShortList[Id]
    concepts: NotRequired[ShortList[Concepts | None] | None]
    timestamp: NotRequired[Timestamp | None]
    bundle_id: NotRequired[Id | None]
    features: NotRequired[Features | None]


@_no_other_fields
class Members(TypedDict):
    """A group's students. They need not have answered yet."""

    user_ids: ShortList[Id]


class Page(BaseModel, extra="forbid"):
    """A part of a long list. `after` takes the `next` of the page before."""

    after: IdInQuery | None = None
    limit: int = Field(MAX_LIST, ge=1, le=MAX_LIST)


class Moment(BaseModel, extra="forbid"):
    """The time that a request is about."""

    timestamp: TimestampInQuery | None = None


class MasteryOptions(Moment):
    """The options of `Student.mastery_table`."""

    concepts: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)


class RecommendationOptions(Moment):
    """The options of `Student.recommend`. The seed comes from the student's id."""

    count: int = Field(10, ge=1, le=MAX_LIST)
    target: float = Field(0.7, ge=0, le=1)
    concept: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)
    course: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)
    exclude_seen: bool = False
    goal: Literal[*GOALS] = "learn"  # type: ignore[valid-type]
    among: list[IdInQuery] | None = Field(None, max_length=MAX_LIST)


class DueOptions(BaseModel, extra="forbid"):
    """The options of `Student.due`."""

    retention: float = 0.9
