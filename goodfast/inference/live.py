"""One student's running state: what makes a prediction cost the same after any number of answers."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch, Columns, Steps
from goodfast.batching.history import History, Memory
from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers, Carry
from goodfast.features.times import times
from goodfast.inference.predict import TOKENS_AT_ONCE
from goodfast.models.model import Model
from goodfast.reference.spans import Spans


class Live:
    """The carried features, the current window's answers, and the model's memory of those it has encoded."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.count = 0  # answers so far
        self._carry: Carry = {}
        self.window: Steps | None = None
        self._memory: Memory | None = None
        self._encoded = 0  # the window's answers that the memory holds

    def take(self, answers: Answers) -> Steps:
        """Add the answered rows, which come first, to the history. Returns the rest, as queries."""
        features = self.model.features.of(answers, self._carry)
        steps = Columns(answers, features, times(answers, self._carry), self.model.device)[:]
        new = int(answers.answered.sum())
        if not new:
            return steps
        self.count += new
        window = steps[:new] if self.window is None else Steps.join([self.window, steps[:new]])
        length = self.count - int(window_start(np.array(self.count), self.model.plan.sizes.window))
        if length < len(window):  # the window has moved on by half, so its answers are encoded afresh
            window, self._memory, self._encoded = window[-length:].map(torch.clone), None, 0
        self.window = window
        return steps[new:]

    @torch.no_grad()
    def predict(self, queries: Steps) -> Tensor:
        size = TOKENS_AT_ONCE[self.model.device.type]
        if len(queries) > size:
            return torch.cat(
                [self.predict(queries[first : first + size]) for first in range(0, len(queries), size)]
            )
        if self.window is None:
            return _predict_afresh(self.model, [(None, queries)])
        # One pass encodes the answers that are new since the last, and reads out for the queries.
        length, new, device = len(self.window), len(self.window) - self._encoded, self.model.device
        token = torch.arange(new + len(queries), device=device)
        at, zeros = (token + self._encoded).clamp(max=length).int(), torch.zeros_like(token)
        spans = Spans(zeros.int(), at, at, self.model.plan.sizes.window)
        kept: Memory = {}
        history = History(spans, new, zeros == 0, zeros, zeros[:1], new, self._memory, kept)
        steps = Steps.join([self.window[self._encoded :], queries]) if new else queries
        probability = self.model.probability(Batch(steps, history, token[new:]))
        if new:
            # Copies: a slice would keep every candidate's row alive with it.
            whole = len(queries) == 1
            self._memory = (
                kept if whole else {key: tuple(t.clone() for t in rows) for key, rows in kept.items()}
            )
            self._encoded = length
        return probability


@torch.no_grad()
def predict_together(model: Model, asked: Iterator[tuple[Steps | None, Steps]]) -> Tensor:
    """Many students' queries, each after their window, end to end, in passes that fill the device."""
    results, group, tokens = [], [], 0
    for window, queries in asked:
        group.append((window, queries))
        tokens += len(queries) + model.plan.sizes.window
        if tokens >= TOKENS_AT_ONCE[model.device.type]:
            results.append(_predict_afresh(model, group))
            group, tokens = [], 0
    return torch.cat([*results, _predict_afresh(model, group)] if group else results)


def _predict_afresh(model: Model, group: Sequence[tuple[Steps | None, Steps]]) -> Tensor:
    lengths = [0 if window is None else len(window) for window, _ in group]
    windows = [window for window, _ in group if window is not None] or [
        group[0][1][:1]
    ]  # or one row of padding
    length = torch.tensor(lengths, device=model.device)
    owner = torch.as_tensor(np.repeat(np.arange(len(group)), [len(q) for _, q in group]), device=model.device)
    history = History.of_windows(length, max(sum(lengths), 1), max(*lengths, 1)).with_queries(
        owner, length[owner]
    )
    wanted = torch.arange(history.answered, history.tokens, device=model.device)
    return model.probability(Batch(Steps.join([*windows, *(q for _, q in group)]), history, wanted))
