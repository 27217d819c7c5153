"""The bodies of responses."""

from datetime import datetime
from typing import Literal, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic needs this one


class Receipt(TypedDict):
    """How many of the answers were stored, and how many were left out as repeats of stored ones.

    `conflicting` counts those of the repeats whose mark differs. To change a mark, use PATCH /answers.
    """

    stored: int
    repeated: int
    conflicting: int


class Corrected(TypedDict):
    """How many corrections were made, which is all of them."""

    corrected: int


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


class MemberMastery(ConceptMastery):
    """What one of a group's students has shown on a concept."""

    user_id: str


class GroupMastery(TypedDict):
    """An entry for each student, and each concept that they have attempted."""

    mastery: list[MemberMastery]


class Ability(TypedDict):
    """`Student.ability`: the estimate, its interval, and how many answers it rests on."""

    estimate: float
    low: float
    high: float
    answers: int


class DueQuestion(TypedDict):
    """When a question should be reviewed. The times are null if its answers had none."""

    question_id: str
    concept_id: str
    due: datetime | None
    last_seen: datetime | None
    answers: int


class Due(TypedDict):
    """An entry for each question that the student has answered, soonest first."""

    due: list[DueQuestion]


class StoredAnswer(TypedDict):
    """An answer as it is stored. It can be posted again as it is, unless it is voided and so has no mark."""

    question_id: str
    correct: bool | None
    credit: NotRequired[float]
    record_id: str | None
    concepts: list[str]
    timestamp: datetime | None
    elapsed_ms: float | None
    bundle_id: str | None
    features: dict[str, float | str] | None


class StudentRecord(TypedDict):
    """All that is stored about a student: their answers, in the order in which they arrived.

    `voided` and `groups` appear if there are any.
    """

    user_id: str
    answers: list[StoredAnswer]
    voided: NotRequired[list[StoredAnswer]]
    groups: NotRequired[list[str]]


class StudentPage(TypedDict):
    """Ids of students who have answers. If there are more, pass `next` as `after`."""

    user_ids: list[str]
    next: str | None


class Group(TypedDict):
    """A group, and its students' ids in sorted order."""

    group_id: str
    user_ids: list[str]


class Question(TypedDict):
    """A question in the catalogue. It can be put again as it is."""

    question_id: str
    concepts: list[str]
    course: str | None
    retired: bool


class Questions(TypedDict):
    """Questions as they now stand in the catalogue."""

    questions: list[Question]


class QuestionPage(Questions):
    """A part of the catalogue. If there is more, pass `next` as `after`."""

    next: str | None


class ModelInUse(TypedDict):
    """The model that is answering. It is `outdated` if its folder now holds one that was refused."""

    name: str
    fingerprint: str
    outdated: bool


class Health(TypedDict):
    """The service is running, and can use its store."""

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
