"""Logs whose marks are coin flips, stored in the ways that have leaked them."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

QUESTIONS = 60
TIMES = {
    "none": None,
    "seconds": lambda seconds: seconds,
    "minutes as text": lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%d %H:%M"),
    "minutes as datetimes": lambda seconds: pd.to_datetime(seconds // 60 * 60, unit="s"),
    "minutes as numbers": lambda seconds: seconds // 60 * 60_000,
    "dates": lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%d"),
}
CHOICES = {
    "visit": ("one answer", "retries", "parts", "bundle"),
    "copies": ("none", "for each concept", "beside", "at the end"),
    "times": tuple(TIMES),
    "ids": ("none", "for each answer", "for each row"),
    "sorted_by": ("time", "concept", "newest first"),
}


@dataclass(frozen=True)
class Layout:
    """One way to store a log. CHOICES has each field's values."""

    visit: str = "one answer"  # what a student does at a question; all but the first give three answers
    copies: str = "none"  # a row for each concept, or a fifth of the rows exported twice
    times: str = "none"
    ids: str = "none"
    sorted_by: str = "time"

    @classmethod
    def draw(cls, rng):
        """A random layout in which a copy can be told from a real answer, or at least lies near its twin."""
        while True:
            layout = cls(*(str(rng.choice(CHOICES[field.name])) for field in fields(cls)))
            scattered = layout.copies == "at the end" or layout.sorted_by == "concept"
            if not (layout.mixes_copies_with_repeats and layout.times == "none" and scattered):
                return layout

    @property
    def mixes_copies_with_repeats(self):
        """Whether copies and real answers to one question look alike, with no id or second to go by."""
        alike = self.copies == "for each concept" if self.visit == "parts" else self.visit == "retries"
        return alike and self.copies != "none" and self.times != "seconds" and self.ids != "for each answer"

    def table(self, seed, students=100, visits=12):
        """The rows as they are stored. The index says which answer each row holds."""
        rng = np.random.default_rng(seed)
        rows = self._answers(rng, students, visits)
        rows["user_id"] = f"{seed}-" + rows["user_id"].astype(str)
        if self.ids == "for each answer":
            rows["log_id"] = rows.index
        if self.copies == "for each concept":
            copies = rows.assign(concept_id=rows["concept_id"] + 100)
        else:
            copies = rows.sample(frac=0 if self.copies == "none" else 0.2, random_state=rng).sort_index()
        rows = pd.concat([rows, copies])
        if self.copies != "at the end":
            rows = rows.sort_index(kind="stable")
        if self.ids == "for each row":
            rows["log_id"] = np.arange(len(rows))
        if self.sorted_by == "concept":
            rows = rows.sort_values("concept_id", kind="stable")
        elif self.sorted_by == "newest first":
            rows = rows[::-1]
        if self.times == "none":
            return rows.drop(columns="timestamp")
        return rows.assign(timestamp=TIMES[self.times](rows["timestamp"]))

    def _answers(self, rng, students, visits):
        each = 1 if self.visit == "one answer" else 3
        student, visit, turn = np.indices((students, visits, each)).reshape(3, -1)
        asked = rng.permuted(np.tile(np.arange(QUESTIONS), (students, 1)), axis=1)
        question = asked[student, visit * each + turn * (self.visit == "bundle")]
        seconds = 1_700_000_007 + student * 9000 + visit * (25 if each == 1 else 71)
        rows = pd.DataFrame(
            {
                "user_id": student,
                "question_id": question,
                "concept_id": (question + turn * (self.visit == "parts")) % 9,
                "correct": rng.integers(2, size=len(student)),
                "timestamp": seconds + turn * 12 * (self.visit == "retries"),
            }
        )
        return rows.assign(bundle_id=visit) if self.visit == "bundle" else rows
