"""One student's mastery, kept up to date answer by answer."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.special import expit

from goodfast.data.vocabulary import ConceptSet
from goodfast.errors import ArgumentError, unknown
from goodfast.json_values import json_ready
from goodfast.teaching.catalogue import Catalogue, id_list
from goodfast.teaching.mastery import allowance, level_after, mastery_columns, share_forgotten

RECENT = 20  # a question is recent for this many answers


class GivenAnswer(Protocol):
    """What mastery reads of a live answer."""

    @property
    def question(self) -> str: ...
    @property
    def concepts(self) -> ConceptSet: ...
    @property
    def correct(self) -> int: ...
    @property
    def timestamp(self) -> float: ...


class Standing(NamedTuple):
    """Where a student stands on one concept."""

    level: float  # just after their latest answer on it
    answers: int
    last_seen: float  # milliseconds, or NaN
    last_answer: int  # how many answers they had given, on any concept, with the latest on this one
    run: int  # how many consecutive answers, ending with that one, were on this concept


class Profile:
    """All that mastery and recommendations need to know of a student, under one `Catalogue`.

    Its size is bounded by the numbers of concepts and questions, however many answers it has taken in.
    """

    def __init__(self) -> None:
        self.answers = 0
        self.standings: dict[str, Standing] = {}  # by concept, for those attempted
        self.seen: set[int] = set()  # question codes
        self.recent: deque[int] = deque(maxlen=RECENT)  # question codes, oldest first

    def __copy__(self) -> "Profile":
        other = Profile()
        other.answers, other.standings = self.answers, self.standings.copy()
        other.seen, other.recent = self.seen.copy(), self.recent.copy()
        return other

    @property
    def nbytes(self) -> int:
        """About how much memory this takes."""
        return 1500 + 300 * len(self.standings) + 90 * len(self.seen)

    def add(self, catalogue: Catalogue, answers: Iterable[GivenAnswer]) -> None:
        """Take in the student's next answers, in order."""
        concept_code, fade_rate = catalogue.vocabulary.concepts.code, catalogue.mastery.fade_rate
        for answer in answers:
            question, concepts = catalogue.identify(answer.question, answer.concepts)
            easiness, time = catalogue.easiness.item(question), answer.timestamp
            for name in concepts:
                typical, start, *gains = catalogue.concept_parameters[:, concept_code.get(name, 0)].tolist()
                level, earlier, seen, last, run = self.standings.get(name) or (start, 0, math.nan, 0, 0)
                # A comparison with NaN is false, so a missing time makes no gap and moves no clock.
                forgotten = share_forgotten(time - seen, fade_rate) if time > seen else 0.0
                offset = 0.0 if math.isnan(easiness) else allowance(easiness, typical)
                self.standings[name] = Standing(
                    level_after(level, earlier, forgotten, offset, answer.correct, *gains),
                    earlier + 1,
                    time if time > seen or math.isnan(seen) else seen,
                    self.answers + 1,
                    run + 1 if last == self.answers else 1,
                )
            self.answers += 1
            self.seen.add(question)
            self.recent.append(question)

    def to_json(self) -> dict[str, Any]:
        """JSON values from which `from_json` restores it, for use under the same catalogue."""
        questions = {"seen": sorted(self.seen), "recent": list(self.recent)}
        return {"answers": self.answers, "standings": json_ready(self.standings), **questions}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Profile":
        """The profile that `to_json` described."""
        profile = Profile()
        profile.answers, profile.seen = saved["answers"], set(saved["seen"])
        profile.recent.extend(saved["recent"])
        for name, (level, answers, seen, last, run) in saved["standings"].items():
            profile.standings[name] = Standing(level, answers, math.nan if seen is None else seen, last, run)
        return profile

    def concepts(self, catalogue: Catalogue, chosen: Any = None) -> list[str]:
        """The sorted names of the `chosen` concepts, or of all that the model or the student knows."""
        known = catalogue.vocabulary.concepts.code
        names = [*known, *self.standings] if chosen is None else id_list(chosen, "concept")
        for name in names:
            if name not in known and name not in self.standings:
                raise unknown("concept", name, self.concepts(catalogue))
        return sorted(set(names))

    def standing_on(self, catalogue: Catalogue, concepts: Sequence[str]) -> np.ndarray:
        """[5, concepts]: the fields of `Standing`. A concept not attempted stands at its starting level."""
        table = np.zeros((len(Standing._fields), len(concepts)))
        table[0] = catalogue.concept_parameters[1, catalogue.vocabulary.concepts.codes(concepts)]
        table[2] = np.nan
        if attempted := [i for i, name in enumerate(concepts) if name in self.standings]:
            table[:, attempted] = np.array([self.standings[concepts[i]] for i in attempted]).T
        return table


def mastery_table(
    catalogue: Catalogue, profile: Profile, concepts: Any = None, timestamp_ms: float = math.nan
) -> pd.DataFrame:
    """`Student.mastery_table`, from a student's profile. A `timestamp_ms` of NaN means no fading."""
    names = profile.concepts(catalogue, concepts)
    level, answers, last_seen, *_ = profile.standing_on(catalogue, names)
    columns = mastery_columns(level, answers, last_seen, timestamp_ms, catalogue.mastery.fade_rate)
    return pd.DataFrame(columns, pd.Index(names, dtype=str, name="concept_id"))


def mastery_over_time(
    catalogue: Catalogue, answers: Sequence[GivenAnswer], concepts: Sequence[str], points: int
) -> pd.DataFrame:
    """`Student.mastery_over_time`, for concepts that have been checked."""
    if not isinstance(points, Integral) or points < 2:
        raise ArgumentError(f"points must be at least 2, and a whole number, not {points!r}.")
    moments = np.unique(np.linspace(0, len(answers), min(points, len(answers) + 1)).round().astype(int))
    profile, levels = Profile(), []
    for moment in moments.tolist():
        profile.add(catalogue, answers[profile.answers : moment])
        levels.append(profile.standing_on(catalogue, concepts)[0])
    labels = pd.Index(moments, name="answers"), pd.Index(concepts, dtype=str, name="concept_id")
    return pd.DataFrame(expit(levels), *labels)
