"""Takes in live students' new answers and predicts their next ones, many students to a pass of the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from goodfast.cores import in_parallel
from goodfast.data.answers import Answers, Past, Statistics
from goodfast.data.bundles import bundle_numbers, closed_answers, start_of_bundle
from goodfast.data.events import Candidates, Event
from goodfast.data.log import UNANSWERED
from goodfast.errors import ArgumentError
from goodfast.fitted import Fitted
from goodfast.inference.live.hidden_states import predict_from_hidden_states
from goodfast.inference.live.state import EncodedWindow, StudentState, fingerprint
from goodfast.inference.pass_size import TOKENS_AT_ONCE

NOTHING = Candidates([])
# The fields of `Event` that are columns of `Answers` as they are: each one's dtype, and its value on a query.
COPIED = {
    "correct": (np.int8, UNANSWERED),
    "timestamp": (np.float64, math.nan),
    "elapsed_ms": (np.float32, math.nan),
    "credit": (np.float32, math.nan),
}


class Request(NamedTuple):
    """One student's part of a call to `advance`."""

    state: StudentState
    events: Sequence[Event]
    asked: Candidates


def advance(
    fitted: Fitted,
    requests: Sequence[tuple[StudentState | None, Sequence[Event], Candidates | None]],
    cache: EncodedWindow | None = None,
    every_core: bool = False,
) -> tuple[list[StudentState], list[np.ndarray]]:
    """Add each student's new answers, and predict that student's candidates after them.

    Args:
        fitted: the model.
        requests: for each student, the state (None for a new student), the new answers as
            `following` gives them, and the questions to predict, if any.
        cache: for a single student, is read and brought up to date.
        every_core: run the passes side by side, if the model allows it.

    Returns:
        Each student's new state, and float64 chances of a right answer for each student's candidates.
    """
    start = StudentState(fingerprint(fitted))
    whole = [Request(state or start, events, asked or NOTHING) for state, events, asked in requests]
    if any(request.state.fingerprint != start.fingerprint for request in whole):
        raise ArgumentError("A state was made for another model. Start from None, with all its answers.")
    each = in_parallel if every_core and fitted.predicts_side_by_side else map
    one_pass, states, chances = partial(_advance_around_open_bundles, fitted, cache=cache), [], []
    for new_states, new_chances in each(one_pass, _groups(whole, fitted.device)):
        states += new_states
        chances += new_chances
    return states, chances


def _groups(requests: list[Request], device: str) -> Iterator[list[Request]]:
    """Runs of requests whose tokens fill one pass."""
    if len(requests) == 1:
        yield requests
        return
    first, tokens, limit = 0, 0, TOKENS_AT_ONCE[device.partition(":")[0]]
    for stop, (state, events, asked) in enumerate(requests, 1):
        tokens += len(state.window) + len(events) + len(asked.questions)
        if tokens >= limit or stop == len(requests):
            yield requests[first:stop]
            first, tokens = stop, 0


def _advance_around_open_bundles(
    fitted: Fitted, requests: list[Request], cache: EncodedWindow | None
) -> tuple[list[StudentState], list[np.ndarray]]:
    """A bundle that may still grow stays out of the statistics, and is taken in afresh for each question."""
    if not any(r.state.open_bundle or closed_answers(r.events) < len(r.events) for r in requests):
        return _advance(fitted, requests, cache)
    settled, bundles = [], []
    for state, events, _ in requests:
        events = [*state.open_bundle, *events]
        cut = closed_answers(events)
        settled.append(Request(state, events[:cut], NOTHING))
        bundles.append(tuple(events[cut:]))
    states, _ = _advance(fitted, settled, None)
    each = list(zip(states, bundles, requests, strict=True))
    _, chances = _advance(fitted, [_after_bundle(state, bundle, r.asked) for state, bundle, r in each], None)
    places = [r.state.place.after(r.events)[0] for r in requests]
    return [
        replace(state, open_bundle=bundle, place=place)
        for (state, bundle, _), place in zip(each, places, strict=True)
    ], chances


def _after_bundle(state: StudentState, bundle: tuple[Event, ...], asked: Candidates) -> Request:
    if bundle and asked.bundle_id is not None:
        query = Event("", (), UNANSWERED, asked.timestamp, bundle_id=asked.bundle_id)
        if (start := start_of_bundle([*bundle, query], len(bundle))) < len(bundle):
            return Request(state, bundle[:start], asked._replace(timestamp=bundle[start].timestamp))
    return Request(state, bundle if asked.questions else (), asked)


def _advance(
    fitted: Fitted, requests: list[Request], cache: EncodedWindow | None
) -> tuple[list[StudentState], list[np.ndarray]]:
    if not any(events or asked.questions for _, events, asked in requests):
        return [request.state for request in requests], [np.empty(0) for _ in requests]
    model = fitted.model
    past = Past([r.state.settled for r in requests], [r.state.statistics for r in requests])
    answers = _encode(fitted, requests, past)
    features, sizes = model.features.of(answers), [(len(r.events), len(r.asked.questions)) for r in requests]
    if (of_questions := model.features.of_questions(answers)) is not None:
        features = np.concatenate([features, of_questions[answers.question]], 1)
    states = list(map(_state_after, requests, past.after))
    if networks := fitted.numpy_networks:  # these add their hidden states to the new states' statistics
        return states, predict_from_hidden_states(networks, model.plan.sizes.window, answers, features, sizes)

    from goodfast.inference.live.token_windows import predict_from_windows  # only this way needs torch

    return predict_from_windows(fitted, states, answers, features, sizes, cache)


def _state_after(request: Request, statistics: Statistics) -> StudentState:
    """The student's state with their new answers counted. Its window of tokens is still the old one."""
    state, events, _ = request
    if not events:
        return state
    place = state.place.after(events)[0]
    return StudentState(state.fingerprint, state.settled + len(events), statistics, state.window, (), place)


def _encode(fitted: Fitted, requests: list[Request], past: Past) -> Answers:
    """Each student's new answers, then their candidates as unanswered rows."""
    questions: list[str] = []
    sets: list[tuple[str, ...]] = []
    features: list[dict[str, float | str] | None] = []
    values: dict[str, list[Any]] = {name: [] for name in COPIED}
    for _, events, asked in requests:
        queries = len(asked.questions)
        questions += [event.question for event in events] + asked.questions
        sets += [event.concepts for event in events] + (asked.concepts or [()] * queries)
        features += [event.features for event in events] + [asked.features] * queries
        for name, (_, absent) in COPIED.items():
            values[name] += [getattr(event, name) for event in events]
            values[name] += [getattr(asked, name, absent)] * queries

    vocabulary, question, concept_set = fitted.vocabulary.encode_names(questions, sets)
    student = np.arange(len(requests)).repeat([len(r.events) + len(r.asked.questions) for r in requests])
    columns: dict[str, Any] = {name: np.array(values[name], dtype) for name, (dtype, _) in COPIED.items()}
    if any(event.bundle_id for request in requests for event in request.events):
        columns["bundle"] = np.concatenate(list(map(_bundles, requests)))
    if vocabulary.extras.categories:
        columns["extra"] = vocabulary.extras.of_events(features)
    marks_start = fitted.timestamps_mark_start
    return Answers(
        vocabulary, student, question, concept_set, timestamps_mark_start=marks_start, past=past, **columns
    )


def _bundles(request: Request) -> np.ndarray:
    """Numbers the bundles of one student's rows. Each candidate stands alone."""
    alone = len(request.events) + np.arange(len(request.asked.questions))
    return np.concatenate([bundle_numbers(request.events), alone])
