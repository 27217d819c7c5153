"""What a model is told about its log when it is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ExtraFeature:
    """One of the extra columns that a model reads.

    Attributes:
        known_before: whether an answer's own value may reach its prediction.
        codes: for categories, the rows of a table that is indexed by their code. For numbers it is 0.
        centre: for numbers, their median in training.
        spread: for numbers, how far from the centre the other values typically lie.
    """

    known_before: bool = False
    codes: int = 0
    centre: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True)
class Sizes:
    """The shape of a training log. A table's first dimension is the code, so that it can grow.

    Attributes:
        questions, concept_sets, concepts: the rows of a table that is indexed by those codes.
        window: the most answers that the network reads at once.
        has_questions, has_timestamps, has_elapsed: what the log has.
        features: the extra features, by name, in the order of `Steps.extra`.
        question_features: the names of the numeric columns in the table of questions.
        has_credit: whether the log has partial credit.
        columns: for the default model, the names of the running features that its weights read.
    """

    questions: int
    concept_sets: int
    concepts: int
    window: int
    has_questions: bool = True
    has_timestamps: bool = False
    has_elapsed: bool = False
    features: dict[str, ExtraFeature] = field(default_factory=dict)
    question_features: tuple[str, ...] = ()
    has_credit: bool = False
    columns: tuple[str, ...] = ()

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "Sizes":
        """The sizes that `dataclasses.asdict` described."""
        features = {name: ExtraFeature(**each) for name, each in saved.get("features", {}).items()}
        names = {field: tuple(saved.get(field, ())) for field in ("question_features", "columns")}
        return Sizes(**{**saved, "features": dict(sorted(features.items())), **names})
