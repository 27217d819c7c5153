"""A network's inner vectors, for a plot or a probe."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.cores import single_threaded
from goodfast.data.answers import Answers
from goodfast.data.blocks import student_blocks
from goodfast.data.log import UNANSWERED, Log
from goodfast.errors import ArgumentError
from goodfast.fitted import Fitted
from goodfast.inference.bulk.predict import predict
from goodfast.inference.bulk.whole_log import ROWS_AT_ONCE
from goodfast.models import registry
from goodfast.models.model import Member


def states(fitted: Fitted, log: Log) -> np.ndarray:
    """[source rows, width]: the backbone's state before each row's answer. A skipped row's is NaN."""
    fitted.check_timestamps(log)
    codes, parts = fitted.vocabulary.codes_for(log), []
    for rows in student_blocks(log.student, ROWS_AT_ONCE["cpu"]):
        answers = Answers.of_rows(log, rows, codes, fitted.timestamps_mark_start)
        parts.append(_of_each_member(fitted, answers, _state))
    return np.concatenate([*parts, np.full_like(parts[0][:1], np.nan)])[log.answer_of_row]


def _state(member: Member, batch: Batch) -> Tensor:
    return member.backbone.head_input(member.read(batch)[1])


def question_vectors(fitted: Fitted) -> pd.DataFrame:
    """A row for each known question: how the network represents it to a student with no answers yet."""
    names = fitted.vocabulary.questions.names
    if not names:
        raise ArgumentError("This model knows no question. Fit it, or give it some with add_questions.")
    vocabulary, question, concept_set = fitted.vocabulary.encode_names(names, None)
    students, unanswered = np.arange(len(names)), np.full(len(names), UNANSWERED, np.int8)
    extra = vocabulary.extras.of_events([None] * len(names)) if vocabulary.extras.categories else None
    answers = Answers(
        vocabulary,
        students,
        question,
        concept_set,
        unanswered,
        None,
        None,
        fitted.timestamps_mark_start,
        extra=extra,
    )

    def vectors(member: Member, batch: Batch) -> Tensor:
        # A module of the user's shows only its states, and a first state has read nothing but its question.
        return (
            member.read(batch)[0].question
            if registry.is_ours(fitted.plan.backbone)
            else _state(member, batch)
        )

    return pd.DataFrame(_of_each_member(fitted, answers, vectors), pd.Index(names, name="question_id"))


def _of_each_member(fitted: Fitted, answers: Answers, read: Callable[[Member, Batch], Tensor]) -> np.ndarray:
    """What `read` gives for each row, with several members' results side by side."""
    if not fitted.plan.backbone.neural:
        raise ArgumentError(f"{fitted.plan.label} is not a neural model, so it has no states or vectors.")
    model = fitted.module

    def side_by_side(batch: Batch) -> Tensor:
        vectors = torch.cat([read(member, batch).float() for member in model.members], 1)  # type: ignore[arg-type]
        return vectors if batch.wanted is None else vectors[batch.wanted]

    with single_threaded():
        return predict(side_by_side, model.dataset(answers, np.ones(len(answers), bool))).cpu().numpy()
