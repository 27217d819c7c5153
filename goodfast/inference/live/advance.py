"""Takes in live students' new answers and predicts their next ones, many students to a pass of the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.history import Activations
from goodfast.batching.live_tokens import LiveTokens, join_tokens
from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers, Past, Statistics
from goodfast.data.events import Candidates, Event
from goodfast.data.log import UNANSWERED
from goodfast.errors import ArgumentError
from goodfast.fitted import Fitted
from goodfast.inference.bulk.predict import TOKENS_AT_ONCE
from goodfast.inference.live.hidden_states import predict_from_hidden_states
from goodfast.inference.live.state import StudentState, fingerprint
from goodfast.models.model import Model

NOTHING = Candidates([])
# The fields of `Event` that are columns of `Answers` as they are: each one's dtype, and its value on a query.
COPIED = {
    "correct": (np.int8, UNANSWERED),
    "timestamp": (np.float64, math.nan),
    "elapsed_ms": (np.float32, math.nan),
}


class Request(NamedTuple):
    """One student's part of a call to `advance`."""

    state: StudentState
    events: Sequence[Event]
    asked: Candidates


@dataclass
class EncodedWindow:
    """What the network computed for one student's window, so that its next pass encodes only new answers.

    It belongs to one model on one device, and to one student until an answer comes late.
    """

    start: int = 0  # how many answers come before the window
    rows: int = 0
    activations: Activations | None = None


def advance(
    fitted: Fitted,
    requests: Sequence[tuple[StudentState | None, Sequence[Event], Candidates | None]],
    cache: EncodedWindow | None = None,
) -> tuple[list[StudentState], list[np.ndarray]]:
    """Add each student's new answers, and predict that student's candidates after them.

    Args:
        fitted: the model.
        requests: for each student, the state (None for a new student), the new answers in order (see
            `StudentState.can_append` and `events.in_order`), and the questions to predict, if any.
        cache: for a single student, is read and brought up to date.

    Returns:
        Each student's new state, and float64 chances of a right answer for each student's candidates.
    """
    start = StudentState(fingerprint(fitted))
    whole = [Request(state or start, events, asked or NOTHING) for state, events, asked in requests]
    if any(request.state.fingerprint != start.fingerprint for request in whole):
        raise ArgumentError("A state was made for another model. Start from None, with all its answers.")
    states, chances = [], []
    for group in _groups(whole, fitted.device):
        new_states, new_chances = _advance_around_open_bundles(fitted, group, cache)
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
    if not any(r.state.open_bundle or (r.events and r.events[-1].bundle_id is not None) for r in requests):
        return _advance(fitted, requests, cache)
    settled, bundles = [], []
    for state, events, _ in requests:
        events = [*state.open_bundle, *events]
        cut = len(events)
        while cut and events[-1].bundle_id is not None and events[cut - 1].bundle_id == events[-1].bundle_id:
            cut -= 1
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
    if bundle and asked.bundle_id == bundle[0].bundle_id:
        return Request(state, (), asked._replace(timestamp=bundle[0].timestamp))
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
    if networks := fitted.live_networks:  # these add their hidden states to the new states' statistics
        return states, predict_from_hidden_states(networks, model.plan.sizes.window, answers, features, sizes)

    tokens = LiveTokens(answers, features, model.features.of_concepts(answers))
    queries, row = [], 0
    for student, (state, (new, asked)) in enumerate(zip(states, sizes, strict=True)):
        # A logistic model knows the history through its features alone.
        if new and model.plan.backbone.neural:
            length = state.settled - window_start(state.settled, model.plan.sizes.window)
            added = tokens.rows(row + max(new - length, 0), row + new)
            window = join_tokens([state.window[len(state.window) + len(added) - length :], added])
            states[student] = replace(state, window=window)
        queries.append(tokens.rows(row + new, row := row + new + asked))
    return states, _predict(fitted.module, tokens, states, queries, cache)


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
    bundle_ids: list[str | None] = []
    features: list[dict[str, float | str] | None] = []
    values: dict[str, list[Any]] = {name: [] for name in COPIED}
    for _, events, asked in requests:
        queries = len(asked.questions)
        questions += [event.question for event in events] + asked.questions
        sets += [event.concepts for event in events] + (asked.concepts or [()] * queries)
        bundle_ids += [event.bundle_id for event in events] + [None] * queries
        features += [event.features for event in events] + [asked.features] * queries
        for name, (_, absent) in COPIED.items():
            values[name] += [getattr(event, name) for event in events]
            values[name] += [getattr(asked, name, absent)] * queries

    vocabulary, question, concept_set = fitted.vocabulary.encode_names(questions, sets)
    student = np.arange(len(requests)).repeat([len(r.events) + len(r.asked.questions) for r in requests])
    columns: dict[str, Any] = {name: np.array(values[name], dtype) for name, (dtype, _) in COPIED.items()}
    if any(bundle_ids):
        pairs = zip(bundle_ids, [None, *bundle_ids], strict=False)
        columns["bundle"] = np.cumsum([own is None or own != previous for own, previous in pairs])
    if vocabulary.extras.categories:
        columns["extra"] = vocabulary.extras.of_events(features)
    marks_start = fitted.timestamps_mark_start
    return Answers(
        vocabulary, student, question, concept_set, timestamps_mark_start=marks_start, past=past, **columns
    )


@torch.no_grad()
def _predict(
    model: Model,
    tokens: LiveTokens,
    states: list[StudentState],
    queries: list[np.ndarray],
    cache: EncodedWindow | None,
) -> list[np.ndarray]:
    """The chances of each student's queries. They leave the device in one copy."""
    asking = [i for i, asked in enumerate(queries) if len(asked)]
    if not asking:
        return [np.empty(0) for _ in queries]
    device, parts = model.device, []
    limit = TOKENS_AT_ONCE[device.type]
    for first in range(0, max(map(len, queries)), limit):  # only a group's last student can have so many
        asking = [i for i in asking if len(queries[i]) > first]
        asked = [queries[i][first : first + limit] for i in asking]
        if cache is not None and len(states[0].window):
            parts.append(_predict_cached(model, tokens, states[0], asked, cache, device))
        else:
            batch = tokens.batch([states[i].window for i in asking], asked, device, model.plan.sizes.window)
            parts.append(model.probability(batch))
    chances, row = (parts[0] if len(parts) == 1 else torch.cat(parts)).cpu().numpy().astype(np.float64), 0
    return [chances[row : (row := row + len(asked))] for asked in queries]


def _predict_cached(
    model: Model,
    tokens: LiveTokens,
    state: StudentState,
    asked: list[np.ndarray],
    cache: EncodedWindow,
    device: torch.device,
) -> Tensor:
    """One pass encodes the answers that are new since the last, and reads out for the queries."""
    rows = len(state.window)
    if cache.start != state.settled - rows:  # the window has moved on, so its answers are encoded afresh
        cache.start, cache.rows, cache.activations = state.settled - rows, 0, None
    kept: Activations = {}
    batch = tokens.batch(
        [state.window], asked, device, model.plan.sizes.window, cache.rows, cache.activations, kept
    )
    chances = model.probability(batch)
    if rows > cache.rows:
        if len(asked[0]) > 1:  # a slice would keep every candidate's row alive with it
            kept = {layer: tuple(t.clone() for t in tensors) for layer, tensors in kept.items()}
        cache.rows, cache.activations = rows, kept
    return chances
