"""Looks into any model's view of one student, through its predictions alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from goodfast.data.events import Candidates, Event
from goodfast.errors import ArgumentError, require_whole_number
from goodfast.fitted import Fitted
from goodfast.inference.live.advance import advance

SHARING_A_START = 32  # so many replays go on from one state, in place of each starting at the first answer


def explain(
    fitted: Fitted, history: Sequence[Event], asked: Candidates, count: int, last: int
) -> pd.DataFrame:
    """The `count` answers, among the `last` of the history, without which the prediction would move most."""
    require_whole_number("count", count, 1)
    require_whole_number("last", last, 1)
    if len(asked.questions) != 1:
        raise ArgumentError("explain takes one question.")
    first, state, taken_in, without = max(len(history) - last, 0), None, 0, []
    for start in range(first, len(history), SHARING_A_START):
        (state,), _ = advance(fitted, [(state, history[taken_in:start], None)])
        taken_in, left_out = start, range(start, min(start + SHARING_A_START, len(history)))
        replays = [(state, [*history[start:each], *history[each + 1 :]], asked) for each in left_out]
        without += [chance for (chance,) in advance(fitted, replays)[1]]
    _, ((chance,),) = advance(fitted, [(state, history[taken_in:], asked)])

    effect = chance - np.array(without)
    largest = np.argsort(-np.abs(effect), kind="stable")[:count]
    answers = [history[first + each] for each in largest]
    concepts = [fitted.catalogue.identify(answer.question, answer.concepts)[-1] for answer in answers]
    columns = {
        "question_id": [answer.question for answer in answers],
        "concept_id": [";".join(names) for names in concepts],
        "correct": [answer.correct for answer in answers],
        "effect": effect[largest],
        "probability": np.full(len(answers), chance),
    }
    return pd.DataFrame(columns, pd.Index(first + largest + 1, name="answer"))


def knowledge_over_time(fitted: Fitted, history: Sequence[Event], concepts: list[str] | None) -> pd.DataFrame:
    """The chance on a new question of each concept: at the start, and after each answer.

    Without `concepts`, they are those that the student has met, in that order.
    """
    practised = [fitted.catalogue.identify(answer.question, answer.concepts)[-1] for answer in history]
    if concepts is None:
        concepts = list(dict.fromkeys(name for names in practised for name in names))
    # Where a log has no concepts, each question is its own.
    questions = [""] * len(concepts) if fitted.vocabulary.has_concepts else concepts
    asked, state, chances = Candidates(questions, [(name,) for name in concepts]), None, []
    for new in [[], *([answer] for answer in history)]:
        (state,), (row,) = advance(fitted, [(state, new, asked)])
        chances.append(row)
    table = pd.DataFrame(chances, columns=pd.Index(concepts, name="concept_id")).rename_axis("answers")
    table.attrs["answers"] = [
        (names, answer.correct) for names, answer in zip(practised, history, strict=True)
    ]
    return table
