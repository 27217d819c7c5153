"""Fits afresh on the store's answers, and puts the result in use unless it is clearly worse."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from goodfast.checkpoint import folder, packing
from goodfast.cores import single_threaded
from goodfast.data.log import Log
from goodfast.data.splits import hold_out
from goodfast.errors import DataError, GoodfastError, OutputError
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import probabilities
from goodfast.inference.intervals import clearly_worse
from goodfast.io.questions import Questions
from goodfast.record.overlap import overlap_of
from goodfast.serve import catalogue, transfer
from goodfast.serve.reloading import require_working
from goodfast.serve.retraining import earlier_models
from goodfast.serve.retraining.earlier_models import Origin
from goodfast.serve.retraining.scores import score_by_day
from goodfast.serve.store import questions, students
from goodfast.serve.store.database import Store, Transaction
from goodfast.serve.store.students import StoredStudent
from goodfast.settings import Settings
from goodfast.teaching.catalogue import Listing
from goodfast.tracer import Tracer

REASONS = {
    "replaced": "The new model is in use.",
    "unchanged": "The store has not changed since the last retraining.",
    "too early": "Training needs both right and wrong answers, and the store does not have them yet.",
    "incomplete": (
        "The model in use may have learned mostly from students who are not in the store, and a fresh fit "
        "would lose that. Import the log that it was trained on. --force fits on the store as it is."
    ),
    "worse": "A fresh fit is clearly worse on answers that neither model has seen. --force uses it anyway.",
    "busy": "Another retraining of this model is under way.",
    "overtaken": "The model was replaced while this one was being trained.",
}
Days = list[dict[str, Any]]


@dataclass
class Retrained:
    """What a retraining did.

    Attributes:
        outcome: one of `REASONS`.
        days: the outgoing model's figures, on the answers that had come since it was trained.
        models: for the model in use and each kept one, its folder and how many of the students that it
            learned from are not in the store, if that is known.
    """

    outcome: str
    days: Days = field(default_factory=list)
    models: list[dict[str, Any]] = field(default_factory=list)


def retrain(
    model: Path,
    store: Store,
    *,
    keep: int,
    force: bool = False,
    loading: Mapping[str, Any] | None = None,
    show_days: Callable[[Days], None] = lambda _: None,
) -> Retrained:
    """Replace the model in this folder with one that has learned from the store's answers, and no others.

    Args:
        model: the folder.
        store: the answers, and the catalogue.
        keep: how many earlier models to keep.
        force: fit even if nothing has changed, and use the result without judging it.
        loading: further arguments of `KnowledgeTracer.load`.
        show_days: is given the outgoing model's figures before training starts, if there are any.
    """
    folder.read(model)  # a path that holds no model gets no lock file
    lock = FileLock(model / earlier_models.SUBFOLDER / ".retraining.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return Retrained("busy")
    except OSError as error:
        raise OutputError(f"Cannot write {model}: {error.strerror or error}.") from error
    try:
        # The checkpoint is read first, so that a model which comes between the two reads stops the swap.
        outgoing, tracer = folder.read(model), Tracer.load(model, **loading or {})
        result = _retrain(model, outgoing, tracer, store, force, show_days)
        earlier_models.prune(model, keep)
        result.models = _absent_students(model, store, loading or {})
        return result
    finally:
        lock.release()


def _retrain(
    model: Path,
    outgoing: folder.Checkpoint,
    tracer: Tracer,
    store: Store,
    force: bool,
    show_days: Callable[[Days], None],
) -> Retrained:
    catalogue.copy_to_store(tracer.fitted, store)
    identity = store.identity()
    with store.reading() as transaction:
        everyone = students.everyone(transaction)
        origin = Origin.of(outgoing)
        if origin is None or origin.store != identity:
            origin = _origin_by_record(tracer.fitted, everyone, identity)
        contents = _hash_of_contents(transaction, everyone)
        if contents == origin.contents and not force:
            return Retrained("unchanged")
        served = catalogue.with_listings(tracer.fitted, listings := questions.every_listing(transaction))
        log = transfer.stored_log(transaction, everyone, served)
    store.clear_write_ahead_log()  # while this read, nobody who was erased could be cleared from it
    numbers, days = sorted(student.number for student in everyone.values()), []
    if log is not None:
        new = overlap_of(served.record, log, warn=False).new
        if (scored := new & log.scored).any():
            show_days(days := score_by_day(probabilities(served, log, scored), log, scored, store))

    if log is None or not _has_both_marks(log):
        # With nothing to fit on, only the model as it ships is free of the students who have gone.
        if not (force and origin.absent(numbers) and (fresh := _as_shipped(tracer))):
            return Retrained("too early", days)
        numbers = []
    else:
        # A trial cannot guard against this: the fewer answers the store has, the less it can show.
        if not force and origin.is_mostly_elsewhere and not _is_as_large_as_training(log, served):
            return Retrained("incomplete", days)
        settings = replace(tracer.settings, features=list(served.schema.features) or None, progress=False)
        settings = replace(settings, questions=_table_of_questions(served, listings, log))
        if not force and _fresh_fit_is_worse(served, log, new, settings):
            return Retrained("worse", days)
        fresh = _fit(log, settings)
    # Requests are read as the first training log was, and not as the store's own layout is.
    fitted = replace(catalogue.with_listings(fresh, listings), schema=served.schema)
    require_working(fitted)
    checkpoint = Origin(numbers, 0, contents, identity).save_in(packing.pack(fitted, tracer.settings))
    replaced = earlier_models.replace(model, origin.save_in(outgoing), checkpoint)
    return Retrained("replaced" if replaced else "overtaken", days)


def _fresh_fit_is_worse(served: Fitted, log: Log, new: np.ndarray, settings: Settings) -> bool:
    """Judge a trial fit, which is kept from the new answers of half the students.

    The model that goes into use has seen every answer, so none is left to judge it on.
    """
    try:
        held = new & hold_out(log, 0.5, settings.seed, among=new)
    except DataError:  # the new answers are those of one student, or there are none
        held = new
    judged, rest = held & log.scored, log.select(~held)
    if not judged.any() or not _has_both_marks(rest):
        return False
    chances = (
        probabilities(each, log, judged) for each in (_fit(rest, settings, with_mastery=False), served)
    )
    return clearly_worse(*chances, log.correct[judged], log.student[judged])  # type: ignore[call-arg]


def _fit(log: Log, settings: Settings, with_mastery: bool = True) -> Fitted:
    from goodfast.training.fit import fit  # it imports torch, which a run with nothing to do can spare

    with single_threaded():
        return fit(log, settings, with_mastery=with_mastery)


def _as_shipped(tracer: Tracer) -> Fitted | None:
    """The model before it learned from any log, if one of its kind ships with weights."""
    if tracer.settings.pretrained_weights() is None or tracer.fitted.schema.features:
        return None
    shipped = Tracer.pretrained(**tracer.get_params(deep=False) | {"questions": None}).fitted
    return replace(shipped, timestamps_mark_start=tracer.fitted.timestamps_mark_start)


def _is_as_large_as_training(log: Log, fitted: Fitted) -> bool:
    return fitted.record.complete and int(log.answered.sum()) >= fitted.record.answers


def _has_both_marks(log: Log) -> bool:
    return bool((log.correct == 0).any() and (log.correct == 1).any())


def _table_of_questions(served: Fitted, listings: Mapping[str, Listing], log: Log) -> Questions | None:
    """The catalogue as training takes it, with any further columns that the model has for its questions."""
    ids, vocabulary = pd.Index(sorted(listings), dtype=str), served.vocabulary
    if not ids.isin(log.questions).any():
        return None
    codes, extras = vocabulary.questions.codes(ids.tolist()), vocabulary.extras
    numbers = np.hstack([extras.numbers_of(codes), extras.groups_of(codes)])
    return Questions(ids, [listings[name].concepts for name in ids], numbers, extras.number_names)


def _hash_of_contents(transaction: Transaction, everyone: Mapping[str, StoredStudent]) -> str:
    """It changes with any answer, correction or erasure, and when a request changes the catalogue."""
    checksums = sorted((student.number, student.checksum) for student in everyone.values())
    return sha256(json.dumps([checksums, questions.stated_listings(transaction)]).encode()).hexdigest()


def _origin_by_record(fitted: Fitted, everyone: Mapping[str, StoredStudent], store: str) -> Origin:
    """The origin of a model that was not made from this store, as far as its training record tells."""
    held = zip(everyone.values(), fitted.record.holds(everyone), strict=True)
    numbers = sorted(student.number for student, holds in held if holds)
    record = fitted.record
    others = len(record) + record.forgotten - len(numbers) if record.complete else None
    return Origin(numbers, others, store=store)


def _absent_students(model: Path, store: Store, loading: Mapping[str, Any]) -> list[dict[str, Any]]:
    with store.reading() as transaction:  # afresh, since someone may have been erased during training
        everyone = students.everyone(transaction)
    numbers, identity = {student.number for student in everyone.values()}, store.identity()

    def absent_from(path: Path) -> int | None:
        origin = earlier_models.origin_in(path)
        if origin is None or origin.store != identity:
            try:
                origin = _origin_by_record(Tracer.load(path, **loading).fitted, everyone, identity)
            except GoodfastError:  # a kept model may be damaged, or need other options to load
                return None
        return origin.absent(numbers)

    paths = model, *earlier_models.kept(model)
    return [{"model": str(path), "erased_students": absent_from(path)} for path in paths]
