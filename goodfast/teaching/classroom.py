"""The mastery of every student in a log."""

import math

import numpy as np
import pandas as pd

from goodfast.cores import in_parallel
from goodfast.data.answers import Answers
from goodfast.data.blocks import student_blocks
from goodfast.data.log import Log
from goodfast.progress import progress_bar
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.tracks import Tracks

# Students are followed in groups of about this many answers, which bounds the working memory.
ANSWERS_AT_ONCE = 150_000


def note_on_missing_concepts(catalogue: Catalogue, log: Log) -> str | None:
    """Name the questions that count towards no mastery, as when a table of topics lacks the latest quiz."""
    if not (catalogue.vocabulary.has_concepts and log.has_questions):
        return None
    asked = np.unique(log.question[(log.concept_sets[:, 0] < 0)[log.concept_set]])
    codes = catalogue.vocabulary.codes_for(log)
    names = log.questions[asked[codes.of_question[1, asked] == 0]]
    if names.empty:
        return None
    listed = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
    return f"{len(names):,} question(s) have no concept, and so count towards no mastery: {listed}."


def class_mastery(catalogue: Catalogue, log: Log, timestamp_ms: float = math.nan) -> pd.DataFrame:
    """`KnowledgeTracer.class_mastery`, for a log that has been read. A time of NaN means no fading."""
    codes = catalogue.vocabulary.codes_for(log)
    concepts = pd.Index(["", *codes.vocabulary.concepts.names], dtype=str)
    alphabetical = concepts.argsort().argsort()

    def follow(rows: slice) -> pd.DataFrame:
        group = Answers.of_rows(log, rows, codes, False)
        tracks = Tracks.of(group if group.answered.all() else group[group.answered], catalogue.mastery)
        order = np.argsort(tracks.student.astype(np.int64) * len(concepts) + alphabetical[tracks.concept])
        columns = {
            "user_id": log.students.array.take(tracks.student),
            "concept_id": concepts.array.take(tracks.concept),
            **tracks.standings(catalogue.mastery).columns(catalogue.mastery.pace, timestamp_ms),
        }
        advance(rows.stop - rows.start)
        return pd.DataFrame(columns, copy=False).take(order)

    with progress_bar("Following mastery", len(log)) as advance:
        table = pd.concat(
            in_parallel(follow, student_blocks(log.student, ANSWERS_AT_ONCE)), ignore_index=True
        )
    if log.student_names:
        table["name"] = table["user_id"].map(log.student_names).fillna(table["user_id"])
    return table
