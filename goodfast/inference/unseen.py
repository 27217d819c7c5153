"""Chooses the answers on which a model can be scored honestly."""

import logging
from dataclasses import replace

import numpy as np

from goodfast.batching.shards import Shards
from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.progress import tracked
from goodfast.record.overlap import Overlap, overlap_of

logger = logging.getLogger("goodfast")


def untrained(fitted: Fitted, log: Log, trained_on: str | None = None) -> np.ndarray:
    """For each of the log's rows, whether it is an answer that the model was surely not trained on."""
    return overlap_of(fitted.record, log, trained_on).new


def unseen_by(fitted: Fitted, log: Log, overlap: Overlap) -> tuple[Fitted, np.ndarray]:
    """A model, and the rows of the log that it has learned nothing from. There may be none.

    As a rule these are `fitted` itself and the answers that it was not trained on. But a model may have
    added its held-out students to tables such as the questions' easiness, which leaves no such answer in
    its own training log. Those students are then scored by the same network, with the tables learned
    again from the log's other students. The earlier tables are not kept for this, because their difference
    from the later ones would give the held-out students' marks away.
    """
    new, record = overlap.new, fitted.record
    if new.any() or not record.entries["tables_only"].any():
        return fitted, new
    held_out = np.append(record.entries["tables_only"], False)[record.find(log.students)][log.student]
    scored, others = overlap.trained & held_out, log.answered & ~held_out
    if not scored.any() or not others.any():
        return fitted, new
    fitted.check_timestamps(log)
    logger.info(
        "The model has learned from every student here. Scoring those that its network was not trained on, "
        "with the questions' easiness taken from this log's other students."
    )
    return with_tables_from(fitted, log, others), scored


def with_tables_from(fitted: Fitted, log: Log, rows: np.ndarray) -> Fitted:
    """The same network, with its features' tables learned afresh from these answered rows of the log."""
    sizes, features = fitted.plan.sizes, fitted.plan.new_features()
    shards = Shards(log, fitted.vocabulary, fitted.timestamps_mark_start, rows)
    for shard in tracked(range(len(shards)), "Learning the questions' easiness", len(shards)):
        answers, wanted = shards[shard]
        modelled = (answers.question < sizes.questions) & (answers.concept_set < sizes.concept_sets)
        if modelled.any():
            features.learn(answers if modelled.all() else answers[modelled], wanted[modelled])
    return replace(fitted, model=fitted.model.with_features(features))
