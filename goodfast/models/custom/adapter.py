"""Makes a `Backbone` of a user's plain module over padded sequences. See docs/your-backbone.md."""

import copyreg
import inspect
import sys
from dataclasses import replace
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError
from goodfast.features.base import Features
from goodfast.features.times import INTERVAL, UNKNOWN
from goodfast.models.base import Backbone
from goodfast.models.custom.sequences import CONCEPT_SLOTS, Sequences
from goodfast.models.recipe import Recipe
from goodfast.nn.cudnn_rnn import keep_rnns_in_float32
from goodfast.nn.embeddings import Embedded, Rasch
from goodfast.nn.head import Head

TARGET_WIDTH = 64  # unless the module has its own `target`
DROPOUT = 0.1  # unless the module has an option named dropout
QUERIES_AT_ONCE = {"cpu": 128, "cuda": 2048}  # each query is run as a whole sequence


def _rows(steps: Steps, keep: Tensor | None) -> tuple[Tensor, ...]:
    """The history's rows for these tokens: each column of `steps`, and then the plug-in's gate."""
    concepts = F.pad(steps.concepts, (0, CONCEPT_SLOTS - steps.concepts.shape[1]))
    keep = steps.times.new_ones(len(steps), 1) if keep is None else keep.float()
    return *replace(steps, concepts=concepts).columns, keep


class QuestionNumbers(Features):
    """Passes on the numbers in the table of questions as they are."""

    def of_questions(self, answers: Answers) -> np.ndarray | None:
        extras = answers.vocabulary.extras
        codes = np.arange(answers.question.max() + 1)
        return np.nan_to_num(extras.numbers_of(codes)) if extras.number_names else None


class AdaptedModule(Backbone):
    """A user's module as a backbone. Its history is the raw answers, which the module reads in each pass."""

    module_type: ClassVar[type[nn.Module]]
    features = QuestionNumbers
    reads_extras = True

    def __init__(self, sizes: Sizes, own_head: bool, **options: Any) -> None:
        super().__init__(sizes, own_head)
        self._name, self._sizes = self.module_type.__name__, sizes
        given = {name: value for name, value in options.items() if value is not inspect.Parameter.empty}
        try:
            inspect.signature(self.module_type).bind(sizes, **given)
        except TypeError as error:
            raise ArgumentError(
                f"{self._name} is built as {self._name}(sizes, **backbone_options), which fails: {error}."
            ) from None
        self.module = self.module_type(sizes, **given)
        keep_rnns_in_float32(self.module)
        self.dropout = given["dropout"] if isinstance(given.get("dropout"), int | float) else DROPOUT
        self.embedding = None if hasattr(self.module, "target") else Rasch(sizes, TARGET_WIDTH, False)
        self._loss: Tensor | float = 0.0
        self.d_model, self.d_state = self._widths()
        if own_head:
            self.head = Head(self.d_state, self.dropout)

    @torch.no_grad()
    def _widths(self) -> tuple[int, int]:
        """The widths of the target and the state, from a run on two sequences of one step."""
        codes = torch.zeros(2, dtype=torch.long)
        numbers, extra = (
            torch.zeros(2, len(n)) for n in (self._sizes.question_features, self._sizes.features)
        )
        steps = Steps(codes, codes, codes[:, None], numbers, codes, torch.full((2, 3), UNKNOWN), extra)
        self.eval()
        widths = self._embed(steps).answer.shape[-1], self._run(self._each_step_alone(steps))[0].shape[-1]
        self.train()
        return widths

    def _sequences(self, rows: tuple[Tensor, ...], index: Tensor, mask: Tensor) -> Sequences:
        return Sequences(Steps(*rows[:-1]), rows[-1], index, mask, self._sizes)

    def _each_step_alone(self, steps: Steps) -> Sequences:
        index = torch.arange(len(steps), device=steps.question.device)[:, None]
        return self._sequences(_rows(steps, None), index, torch.ones_like(index, dtype=torch.bool))

    def _checked(self, method: str, value: Any, sequences: Sequences) -> Tensor:
        shape = tuple(sequences.mask.shape)
        if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape[:-1] == shape):
            got = f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise ArgumentError(
                f"{self._name}.{method} must return floats of shape [B, L, width]. Given B, L = {shape}, "
                f"it returned {got}."
            )
        return value

    def _run(self, sequences: Sequences) -> tuple[Tensor, Tensor | float]:
        result = self.module(sequences)
        state, loss = result if isinstance(result, tuple) and len(result) == 2 else (result, 0.0)
        if not (isinstance(loss, int | float) or (isinstance(loss, Tensor) and loss.ndim == 0)):
            raise ArgumentError(f"{self._name}.forward must return states, or states and one scalar loss.")
        return self._checked("forward", state, sequences), loss

    def _embed(self, steps: Steps) -> Embedded:
        if self.embedding is not None:
            return self.embedding(steps)
        # Each step is its own sequence, so a target cannot see another. Blanking the answer leaves e_t.
        times, extra = steps.times.clone(), steps.extra.clone()
        times[:, INTERVAL:] = UNKNOWN
        for column, feature in enumerate(self._sizes.features.values()):
            if not feature.known_before:
                extra[:, column] = 0
        blank = replace(steps, correct=torch.zeros_like(steps.correct), times=times, extra=extra)
        sequences = self._each_step_alone(Steps.join([blank, steps]))
        target = self._checked("target", self.module.target(sequences), sequences)[:, 0]  # type: ignore[operator]
        return Embedded(target[: len(steps)], target[len(steps) :])

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self._embed(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return _rows(steps, embedded.keep)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        n, device = history.answered, steps.question.device
        states = [self._read_answered(encoded, history.answers, gated=embedded.keep is not None)] if n else []
        if history.has_queries:
            states.append(
                self._read_apart(steps, encoded, history, torch.arange(n, history.tokens, device=device))
            )
        state = torch.cat(states)
        if history.has_bundles:
            # The module lets each step see every answer before it, so a sibling needs a sequence of its own.
            siblings = (history.position[:n] != history.answers.position).nonzero()[:, 0]
            if len(siblings):
                siblings = siblings[
                    history.position[siblings].argsort()
                ]  # similar lengths need little padding
                state = state.index_copy(0, siblings, self._read_apart(steps, encoded, history, siblings))
        return state

    def _read_apart(self, steps: Steps, rows: tuple[Tensor, ...], history: History, tokens: Tensor) -> Tensor:
        """The states of these tokens, each of which is run as a query."""
        start, seen = history.spans.start, history.position
        pieces = tokens.split(QUERIES_AT_ONCE[tokens.device.type])
        return torch.cat([self._read_queries(steps[some], rows, start[some], seen[some]) for some in pieces])

    def _read_answered(self, rows: tuple[Tensor, ...], history: History, gated: bool) -> Tensor:
        """One sequence for each window. Its shape is known without reading the device."""
        n, total = history.answered, len(rows[0])
        window, position = history.window, history.position.long()
        length = torch.ones_like(history.first).scatter_reduce(0, window, position + 1, "amax")
        step = torch.arange(history.depth + total - n, device=window.device)
        index = (history.first[:, None] + step).clamp(max=total - 1)
        sequences = self._sequences(rows, index, step < length[:, None])
        state, loss = self._run(sequences)
        if self.training:
            if gated and not sequences.keep_was_read:
                raise ArgumentError(
                    f"This plug-in gates answers through batch.keep, which {self._name}.forward never reads. "
                    "Multiply each answer's embedding by it."
                )
            self._loss = loss
        return state[window, position]

    def _read_queries(self, queries: Steps, rows: tuple[Tensor, ...], start: Tensor, seen: Tensor) -> Tensor:
        """One sequence for each query: the answers that it sees, then itself."""
        own, seen = torch.arange(len(queries), device=seen.device), seen.long()
        step = torch.arange(int(seen.max()) + 1, device=seen.device)
        index = torch.where(step < seen[:, None], start[:, None] + step, len(rows[0]) + own[:, None])
        rows = tuple(torch.cat(pair) for pair in zip(rows, _rows(queries, None), strict=True))
        return self._run(self._sequences(rows, index, step <= seen[:, None]))[0][own, seen]

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor | float:
        assert batch.share is not None
        loss, self._loss = self._loss, 0.0
        return loss * batch.share.sum()


class _AdaptedClass(type):
    """The type of `adapt`'s classes. Pickle cannot find those by name, so it makes them again."""


def _can_be_saved(default: Any) -> bool:
    if isinstance(default, list | tuple):
        return all(map(_can_be_saved, default))
    return default in (None, inspect.Parameter.empty) or isinstance(default, bool | int | float | str)


@cache
def adapt(module_type: type) -> type[Backbone]:
    """A `Backbone` class whose options are those of the module's own arguments that JSON can hold."""
    if issubclass(module_type, Backbone):
        return module_type
    arguments = list(inspect.signature(module_type).parameters.values())[1:]
    options = [
        p.replace(kind=p.KEYWORD_ONLY)
        for p in arguments
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and _can_be_saved(p.default)
    ]
    members = {
        "module_type": module_type,
        "recipe": getattr(module_type, "recipe", Recipe()),
        "__signature__": inspect.Signature(options),
        "__doc__": module_type.__doc__,
    }
    return _AdaptedClass(module_type.__name__, (AdaptedModule,), members)  # type: ignore[return-value]


copyreg.pickle(_AdaptedClass, lambda made: (adapt, (made.module_type,)))  # type: ignore[arg-type, attr-defined, return-value]


def user_class(backbone: Any) -> type:
    """The class itself, or the one that "package.module:Class" names."""
    found = _imported(backbone) if isinstance(backbone, str) else backbone
    if isinstance(found, nn.Module):
        raise ArgumentError(
            f"backbone takes the class {type(found).__name__}, not an instance: goodfast builds it once it "
            "knows the log's sizes. Give its arguments as backbone_options."
        )
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ArgumentError(f"backbone must be a name or a subclass of torch.nn.Module, not {found!r}.")
    return found


def _imported(path: str) -> Any:
    module, _, name = path.partition(":")
    # An installed command does not look in the working folder, where a user's own file is likeliest to be.
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ArgumentError(f"Cannot import the backbone {path} (package.module:Class): {error}.") from error
