"""Live prediction with a torch model, for which a student keeps a window of their latest tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.history import Activations
from goodfast.batching.live_tokens import LiveTokens, join_tokens
from goodfast.batching.windows import window_start
from goodfast.cores import single_threaded
from goodfast.data.answers import Answers
from goodfast.fitted import Fitted
from goodfast.inference.live.state import EncodedWindow, StudentState
from goodfast.inference.pass_size import TOKENS_AT_ONCE
from goodfast.models.model import Model


def predict_from_windows(
    fitted: Fitted,
    states: list[StudentState],
    answers: Answers,
    features: np.ndarray,
    sizes: Sequence[tuple[int, int]],
    cache: EncodedWindow | None,
) -> tuple[list[StudentState], list[np.ndarray]]:
    """The `states` with the new answers in their windows, and the chances of each student's queries.

    `answers`, `features` and `sizes` are as for `predict_from_hidden_states`.
    """
    model = fitted.module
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
    return states, _predict(model, tokens, states, queries, cache)


@single_threaded()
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
