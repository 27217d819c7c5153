"""LPKT (Shen et al. 2021)."""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.errors import DataError
from goodfast.models.base import Backbone
from goodfast.models.recipe import Recipe
from goodfast.nn.embeddings import Embedded, Embedding, id_tables, response_table
from goodfast.nn.head import Linear
from goodfast.nn.time_major import TimeMajor
from goodfast.ops.basic import dropout
from goodfast.ops.recompute import recomputed

BACKGROUND = 0.03  # the Q-matrix's entry for a concept that a question lacks
TIME_BUCKETS = 44  # the last bucket begins at about a month
# If a pass's states would hold more numbers than this, it keeps only every √depth-th state for the backward
# pass, and recomputes the rest.
KEPT_NUMBERS = 2**26


def time_bucket(seconds: Tensor) -> Tensor:
    """0 for an unknown time. Otherwise there are two buckets for each doubling of the seconds."""
    return ((1 + 2 * (1 + seconds.clamp(min=0)).log2()).long() * (seconds >= 0)).clamp(max=TIME_BUCKETS - 1)


class MeanOfSigmoids(Linear):
    """LPKT's head. The probability is the mean of σ(W x + b), and the result is its logit."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float().sigmoid().mean(1).logit(1e-6)


class LPKT(Backbone):
    """LPKT: a state for each concept, with gates for what is learned and forgotten at each answer.

    Args:
        d_model, dropout: the width of a concept's state, and the dropout on the learning gain.
        most_concepts: a log with more is refused, because every answer updates every concept.
    """

    recipe = Recipe(batch_size=64, learning_rate=3e-3)

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        dropout: float = 0.1,
        most_concepts: int = 2000,
    ) -> None:
        super().__init__(sizes, own_head)
        if sizes.concepts - 1 > most_concepts:
            raise DataError(
                f"lpkt updates every concept at every answer, and this log has {sizes.concepts - 1:,} "
                "(questions stand for concepts if it names none). Choose another backbone, or raise the "
                f"option most_concepts from {most_concepts:,} if you have the time and memory."
            )
        d = self.d_model = d_model
        self.d_state, self.dropout = 2 * d, dropout
        self.question = Embedding(sizes.questions, d, std=0.01, ids="questions")
        self.response = response_table(d)
        self.elapsed = Embedding(TIME_BUCKETS, d, std=0.1) if sizes.has_elapsed else None
        self.interval = Embedding(TIME_BUCKETS, d, std=0.1) if sizes.has_timestamps else None
        self.first_state = nn.Parameter(0.1 * torch.randn(sizes.concepts, d))
        self.learning = Linear((2 + sizes.has_elapsed) * d, d)
        # W_2, W_3 and W_4 are split by input, so that the loop multiplies only what depends on the state.
        self.gain_from_answers = Linear((2 + sizes.has_timestamps) * d, 2 * d)
        self.gain_from_state = nn.Parameter(torch.empty(d, 2 * d))
        self.retention_from_state = nn.Parameter(torch.empty(d, d))
        self.retention_from_gain = nn.Parameter(torch.empty(d, d))
        self.retention_from_interval = Linear(d, d)
        if own_head:
            self.head = MeanOfSigmoids(2 * d, d)
        for name, weight in self.named_parameters():
            if "_from_" in name or name.startswith(("learning", "head")):
                nn.init.xavier_uniform_(weight) if weight.ndim == 2 else nn.init.zeros_(weight)

    def tables(self) -> dict[str, str]:
        return id_tables(self) | {"first_state": "concepts"}

    def embed(self, steps: Steps, history: History) -> Embedded:
        e = self.question(steps.question)
        return Embedded(e, e + self.response(steps.correct))

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        """The learning embedding l_t of each answer."""
        parts = [embedded.question, steps.correct[:, None].float().expand(-1, self.d_model)]
        if self.elapsed is not None:
            parts.append(self.elapsed(time_bucket(steps.elapsed)))
        learned = self.learning(torch.cat(parts, 1)).float()
        return (learned if embedded.keep is None else learned * embedded.keep,)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        """Run the recurrence. It runs here and not in `encode`, as its states are too large to keep."""
        n, learned = history.answered, encoded[0]
        q_rows = learned.new_full((len(steps), len(self.first_state)), BACKGROUND)
        q_rows.scatter_(1, steps.concepts, torch.where(steps.concepts > 0, 1.0, BACKGROUND))
        mix = q_rows / q_rows.sum(1, keepdim=True)
        order = TimeMajor(history)
        columns = [q_rows[:n], mix[:n], *self._inputs(steps[:n], learned, history.answers)]
        if history.has_bundles:
            columns.append((history.position[:n] == history.answers.position)[:, None, None])
        inputs = order.split(*columns)
        state = self.first_state.expand(len(history.first), -1, -1)
        state = state if history.past is None else history.past[self][0]
        visible = state

        large = len(order) * self.first_state.numel() > KEPT_NUMBERS
        advance = partial(recomputed, self._advance) if large else self._advance
        stride = 1 if history.has_queries else math.isqrt(history.depth)
        answered, asked = [], learned.new_empty(len(steps) - n, self.d_model)
        waiting = order.queries(earlier=len(learned) - n)
        with torch.autocast(learned.device.type, enabled=False):
            for step in range(0, len(inputs) + 1, stride):
                if step in waiting:
                    queries, window = waiting[step]
                    asked[queries] = _read_out(state, window, mix[n + queries])
                if step < len(inputs):
                    state, visible, h = advance(state, visible, inputs[step : step + stride])
                    answered.append(h)
        if history.kept is not None:
            history.kept[self] = (state,)
        h = torch.cat([order.join(answered), asked]) if n else asked
        return torch.cat([h, embedded.question], 1)

    def head_for_plugin(self, width: int) -> nn.Module:
        # Each question has a free vector here. An MLP learns those by heart within two epochs, and
        # training then stops before the recurrence has learned much.
        head = MeanOfSigmoids(width, self.d_model)
        nn.init.xavier_uniform_(head.weight)
        nn.init.zeros_(head.bias)
        return head

    def _inputs(self, steps: Steps, learned: Tensor, history: History) -> tuple[Tensor, Tensor, Tensor]:
        """For each answer, the gates' terms that need no state, and the gain's dropout."""
        own = learned[len(learned) - len(steps) :]
        parts, retention = [history.previous(learned), own], self.retention_from_interval.bias.expand_as(own)
        if self.interval is not None:
            parts.append(self.interval(time_bucket(steps.interval)))
            retention = self.retention_from_interval(parts[-1])
        gain = self.gain_from_answers(torch.cat(parts, 1))
        return gain.float(), retention.float(), dropout(torch.ones_like(own), self.dropout * self.training)

    def _advance(
        self, state: Tensor, visible: Tensor, inputs: Sequence[tuple[Tensor, ...]]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Some steps of the recurrence on state [windows, concepts, d]. Also gives the h that predicts each.

        If there are bundles, that h is read from `visible`: the state as the current bundle began.
        """
        read = []
        for q_row, mix, gain, retention, kept, *opens_bundle in inputs:
            state = state if len(state) == len(mix) else state[: len(mix)]
            h = torch.bmm(mix[:, None], state).squeeze(1)
            if opens_bundle:
                visible = torch.where(opens_bundle[0], state, visible[: len(mix)])
            read.append(torch.bmm(mix[:, None], visible).squeeze(1) if opens_bundle else h)
            gate, candidate = torch.addmm(gain, h, self.gain_from_state).chunk(2, 1)
            gain = gate.sigmoid() * (2 * candidate).sigmoid()  # (1 + tanh u) / 2 = σ(2u)
            retention = torch.addmm(retention, gain, self.retention_from_gain)
            retained = (state @ self.retention_from_state + retention[:, None]).sigmoid_() * state
            state = retained.baddbmm_(q_row[:, :, None], (gain * kept)[:, None])
        return state, visible, torch.cat(read)


def _read_out(state: Tensor, window: Tensor, mix: Tensor) -> Tensor:
    """Each query's mixture of its window's concepts, with no copy of the state for each."""
    concepts = state.shape[1]
    rows = window[:, None] * concepts + torch.arange(concepts, device=state.device)
    return F.embedding_bag(rows, state.flatten(0, 1), mode="sum", per_sample_weights=mix)


BACKBONE = LPKT
