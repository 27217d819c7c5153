"""Decides what a new model will read: its ids, its extra features and its table of questions."""

import logging
from dataclasses import replace

import numpy as np

from goodfast.data.extras import GROUPING, Extras
from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError, DataError
from goodfast.io.questions import Questions, read_questions
from goodfast.models import registry
from goodfast.settings import Settings
from goodfast.teaching.catalogue import with_listed_questions

logger = logging.getLogger("goodfast")

MOST_GROUPINGS = 3


def choose_inputs(log: Log, train: np.ndarray, settings: Settings) -> tuple[Vocabulary, Sizes, Schema]:
    """The vocabulary, the sizes and the schema of a model that trains on these rows of the log."""
    backbone, table = registry.traits(settings.backbone), question_table(log, settings)
    names = settings.feature_names(log.schema)
    number_names = (
        tuple(name for name in table.number_names if not name.startswith(GROUPING)) if table else ()
    )
    known_before = _known_before(settings, names, log.schema)
    if not backbone.reads_extras and (names or number_names):
        unread = ", ".join([*names, *["the numbers in the table of questions"] * bool(number_names)])
        logger.warning(f"{settings.backbone_name} takes no extra inputs, so it does not read {unread}.")
        names, number_names = (), ()

    is_default = settings.backbone_name == registry.DEFAULT_BACKBONE
    groupings = _groupings(table) if table and is_default else ()
    extras = replace(Extras.of(log, names, train), number_names=number_names + groupings)
    learned = log.answered if backbone.features.learns_from_everyone else train
    vocabulary = _vocabulary(log, learned, extras, table)
    has_timestamps, has_elapsed = (
        column is not None and not np.isnan(column).all(where=train)
        for column in (log.timestamp, log.elapsed_ms)
    )
    has = log.has_questions, has_timestamps, has_elapsed
    features = extras.describe(log, train, known_before)
    sizes = Sizes(
        *vocabulary.modelled, settings.window, *has, features, number_names, _has_credit(log, train)
    )
    return vocabulary, sizes, replace(log.schema, features={n: log.schema.features[n] for n in names})


def _has_credit(log: Log, train: np.ndarray) -> bool:
    """Whether credit says anything that the marks do not."""
    return log.credit is not None and bool(((log.credit > 0) & (log.credit < 1)).any(where=train))


def _groupings(table: Questions) -> tuple[str, ...]:
    """The table's columns that best tell which questions are alike: those with the most groups."""
    groups = {}
    for name, column in zip(table.number_names, table.numbers.T, strict=True):
        if name.startswith(GROUPING):
            members = np.unique(column[~np.isnan(column)], return_counts=True)[1]
            # In a column such as a title, most questions have a value to themselves.
            if len(members) > 1 and np.count_nonzero(members == 1) < members.sum() / 2:
                groups[name] = len(members)
    return tuple(sorted(groups, key=lambda name: -groups[name])[:MOST_GROUPINGS])


def question_table(log: Log, settings: Settings) -> Questions | None:
    """The table that `settings.questions` names, read with the log's column names."""
    if settings.questions is None:
        return None
    table = read_questions(settings.questions, log.schema, log.questions)
    if not table.ids.isin(log.questions).any():
        raise DataError(
            f"The table of questions has none of the log's. Its first is {table.ids[0]!r}, and the log's "
            f"is {log.questions[0]!r}."
        )
    return table


def _known_before(settings: Settings, names: tuple[str, ...], schema: Schema) -> tuple[str, ...]:
    known_before = settings.known_before_names()
    outcomes = {schema.column(role).name for role in ("correct", "elapsed_ms")}
    for name in known_before:
        if name not in names:
            raise ArgumentError(f"known_before names {name!r}, which is not among the features.")
        if schema.features[name].name in outcomes:
            raise ArgumentError(f"The column {name!r} is part of the answer, so it is not known before it.")
    return known_before


def _vocabulary(log: Log, learned: np.ndarray, extras: Extras, table: Questions | None) -> Vocabulary:
    """The model gets rows for the ids in the `learned` rows. The rest are known by name."""
    vocabulary = replace(Vocabulary.of(log, learned), extras=extras)
    if table and any(table.concepts or ()):
        # Where a row names no concepts, those in the table are trained in their place.
        unnamed = learned & (log.concept_sets[:, 0] < 0)[log.concept_set]
        needed = table.select(table.ids.isin(log.questions[np.unique(log.question[unnamed])]))
        vocabulary = replace(vocabulary, has_concepts=True)
        vocabulary = with_listed_questions(vocabulary, needed) if needed else vocabulary
    vocabulary = vocabulary.learn(log, learned).all_modelled()
    vocabulary = vocabulary if learned.all() else vocabulary.learn(log)
    return with_listed_questions(vocabulary, table) if table else vocabulary
