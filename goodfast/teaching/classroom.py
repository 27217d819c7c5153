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
        return pd.concat(in_parallel(follow, student_blocks(log.student, ANSWERS_AT_ONCE)), ignore_index=True)
