"""Makes a `Backbone` of a user's plain module over padded sequences. See docs/your-backbone.md."""

import copyreg
import inspect
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache, cached_property, reduce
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
from goodfast.models import registry
from goodfast.models.base import KINDS, Backbone, FoundTable
from goodfast.models.custom.id_rows import UNSEEN, Codes, blank_rows_of_unseen_ids, find_tables
from goodfast.models.custom.outputs import Outputs, described
from goodfast.models.custom.pykt import pykt_class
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
        self._name, self._sizes, self._own_head = self.module_type.__name__, sizes, own_head
        self._options = given = {name: v for name, v in options.items() if v is not inspect.Parameter.empty}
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

        self.eval()
        with torch.no_grad():
            embedded, outputs = self._try_out(UNSEEN)
        self.train()
        if outputs.states is None and not own_head:
            raise ArgumentError(
                f"This plug-in replaces the head, so it needs states [B, L, width], and {self._name}.forward "
                "returns logits alone. Return both."
            )
        self.d_model = embedded.answer.shape[-1]
        self.d_state = 1 if outputs.states is None else outputs.states.shape[-1]
        # If so, the module's logit travels as the last column of what `read` gives.
        self._brings_head = own_head and outputs.logits is not None
        if own_head and not self._brings_head:
            self.head = Head(self.d_state, self.dropout)

    def _try_out(self, codes: Codes) -> tuple[Embedded, Outputs]:
        """A run on two sequences of two steps, which have these codes, or the last that there is."""
        sizes, correct = self._sizes, torch.tensor([0, 1, 1, 0])
        question, concept, member = (
            torch.full((4,), min(codes[kind], getattr(sizes, kind) - 1)) for kind in KINDS
        )
        numbers, extra = (torch.zeros(4, len(names)) for names in (sizes.question_features, sizes.features))
        steps = Steps(
            question, concept, member[:, None], numbers, correct, torch.full((4, 3), UNKNOWN), extra
        )
        index = torch.arange(4).view(2, 2)
        return self._embed(steps), self._run(self._sequences(_rows(steps, None), index, index >= 0))

    def before_first_training(self) -> None:
        blank_rows_of_unseen_ids(self.eval(), self._try_out, self._found_tables)
        self.train()

    def found_tables(self) -> list[FoundTable]:
        return self._found_tables

    @cached_property
    def _found_tables(self) -> list[FoundTable]:
        def build(sizes: Sizes) -> tuple[nn.Module, Callable[[Codes], list[Tensor]]]:
            # It gets noise, so it must share no weight with the model, as two builds of a module may.
            new = deepcopy(type(self)(sizes, self._own_head, **self._options)).eval()
            return new.module, lambda codes: [
                x for part in new._try_out(codes) for x in part if isinstance(x, Tensor)
            ]

        return [each._replace(name=f"module.{each.name}") for each in find_tables(build, self._sizes)]

    def _sequences(self, rows: tuple[Tensor, ...], index: Tensor, mask: Tensor) -> Sequences:
        return Sequences(Steps(*rows[:-1]), rows[-1], index, mask, self._sizes)

    def _each_step_alone(self, steps: Steps) -> Sequences:
        index = torch.arange(len(steps), device=steps.question.device)[:, None]
        return self._sequences(_rows(steps, None), index, torch.ones_like(index, dtype=torch.bool))

    def _run(self, sequences: Sequences) -> Outputs:
        return Outputs.of(self.module(sequences), sequences.mask.shape, self._name)

    def _state(self, outputs: Outputs) -> Tensor:
        """[B, L, width]: what `read` gives for these outputs."""
        logits = [outputs.logits[..., None]] if self._brings_head and outputs.logits is not None else []
        parts = logits if outputs.states is None else [outputs.states, *logits]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return state[:, -1] if self._brings_head else self.head(state)

    def head_input(self, state: Tensor) -> Tensor:
        return state[:, : self.d_state]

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
        target, shape = self.module.target(sequences), sequences.mask.shape  # type: ignore[operator]
        if not (isinstance(target, Tensor) and target.is_floating_point() and target.shape[:-1] == shape):
            raise ArgumentError(
                f"{self._name}.target must return floats of shape [B, L, width]. Given B, L = "
                f"{tuple(shape)}, it returned {described(target)}."
            )
        return Embedded(target[: len(steps), 0], target[len(steps) :, 0])

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self._embed(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return _rows(steps, embedded.keep)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        outputs = self._run(self._windows(encoded, history.answers)) if history.answered else None
        return self._of_tokens(outputs, steps, encoded, history)

    def training_loss(
        self,
        batch: Batch,
        embedded: Embedded,
        encoded: tuple[Tensor, ...],
        prediction_loss: Callable[[Tensor], Tensor],
    ) -> Tensor:
        assert batch.share is not None
        answers, sequences = batch.history.answers, self._windows(encoded, batch.history.answers)
        places = answers.window, answers.position.long()
        shares = batch.share.new_zeros(sequences.mask.shape).index_put_(places, batch.share, accumulate=True)
        sequences.scored, sequences.head_is_replaced = shares > 0, not self._own_head
        # The module deals in means over its batch, which may be one piece of a step.
        weight = batch.share.sum()

        def mean_loss(result: Any) -> Tensor:
            outputs = Outputs.of(result, sequences.mask.shape, self._name)
            state = self._of_tokens(outputs, batch.steps, encoded, batch.history)
            return prediction_loss(state) / weight.clamp(min=1e-12) + outputs.loss

        if hasattr(self.module, "training_loss"):
            loss = self.module.training_loss(sequences, mean_loss)  # type: ignore[operator]
        else:
            loss = mean_loss(self.module(sequences))
        if not (isinstance(loss, Tensor) and loss.ndim == 0):
            raise ArgumentError(f"{self._name}.training_loss must return a scalar, not {described(loss)}.")
        if embedded.keep is not None and not sequences.keep_was_read:
            raise ArgumentError(
                f"This plug-in gates answers through batch.keep, which {self._name}.forward never reads. "
                "Multiply each answer's embedding by it."
            )
        return loss.float() * weight

    def _windows(self, rows: tuple[Tensor, ...], history: History) -> Sequences:
        """One sequence for each window. Its shape is known without reading the device."""
        total, window = len(rows[0]), history.window
        length = torch.ones_like(history.first).scatter_reduce(0, window, history.position.long() + 1, "amax")
        step = torch.arange(history.depth + total - history.answered, device=window.device)
        index = (history.first[:, None] + step).clamp(max=total - 1)
        return self._sequences(rows, index, step < length[:, None])

    def _of_tokens(
        self, outputs: Outputs | None, steps: Steps, rows: tuple[Tensor, ...], history: History
    ) -> Tensor:
        """Every token's state, given the module's `outputs` for the windows, if any token is answered."""
        n, answers = history.answered, history.answers
        states = [] if outputs is None else [self._state(outputs)[answers.window, answers.position.long()]]
        if history.has_queries:
            queries = torch.arange(n, history.tokens, device=steps.question.device)
            states.append(self._read_apart(steps, rows, history, queries))
        state = torch.cat(states)
        if history.has_bundles:
            # The module lets each step see every answer before it, so a sibling needs a sequence of its own.
            siblings = (history.position[:n] != answers.position).nonzero()[:, 0]
            if len(siblings):
                siblings = siblings[history.position[siblings].argsort()]  # like lengths need little padding
                state = state.index_copy(0, siblings, self._read_apart(steps, rows, history, siblings))
        return state

    def _read_apart(self, steps: Steps, rows: tuple[Tensor, ...], history: History, tokens: Tensor) -> Tensor:
        """The states of these tokens, each of which is run as a query."""
        start, seen = history.spans.start, history.position
        pieces = tokens.split(QUERIES_AT_ONCE[tokens.device.type])
        return torch.cat([self._read_queries(steps[some], rows, start[some], seen[some]) for some in pieces])

    def _read_queries(self, queries: Steps, rows: tuple[Tensor, ...], start: Tensor, seen: Tensor) -> Tensor:
        """One sequence for each query: the answers that it sees, then itself."""
        own, seen = torch.arange(len(queries), device=seen.device), seen.long()
        step = torch.arange(int(seen.max()) + 1, device=seen.device)
        index = torch.where(step < seen[:, None], start[:, None] + step, len(rows[0]) + own[:, None])
        rows = tuple(torch.cat(pair) for pair in zip(rows, _rows(queries, None), strict=True))
        return self._state(self._run(self._sequences(rows, index, step <= seen[:, None])))[own, seen]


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
    """The class itself, or the one that "package.module:Class" or "pykt:name" names."""
    if registry.is_pykt(backbone):
        return pykt_class(backbone.removeprefix(registry.PYKT))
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
