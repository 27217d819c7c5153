"""One optimiser step: batch assembly, forward, backward, clipping, AdamW and the weight average."""

from contextlib import nullcontext
from copy import deepcopy
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import in_pieces
from goodfast.hardware import training_precision, uses_bfloat16
from goodfast.models import registry
from goodfast.models.model import Model
from goodfast.models.recipe import Recipe
from goodfast.ops import draws
from goodfast.training import distributed
from goodfast.training.optimiser import AdamW
from goodfast.training.pieces import backward_side_by_side
from goodfast.training.rounded_weights import RoundedWeights

CLIP_NORM = 1.0
CPU_TOKENS = 3072  # on a CPU a step runs in pieces of at most about this size, which stay in the cache
FEWEST_TO_HALVE = 1024  # a step of this many tokens is worth two cores, though it would fit one's cache
GRAIN = 128  # few distinct sizes let the matrix library reuse its kernels, and the allocator its blocks


class Step:
    """Trains a model one optimiser step at a time, and keeps a running average of its weights.

    Args:
        model: the model to train, in place.
        data: the training windows.
        recipe: the optimiser's settings.
        precision: "auto", "bfloat16" or "float32".
    """

    def __init__(self, model: Model, data: Dataset, recipe: Recipe, precision: str) -> None:
        self.model, self.data, self.recipe, self.precision = model.train(), data, recipe, precision
        self.averaged = deepcopy(model).eval().requires_grad_(False).to(data.device)
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.averaged.parameters())
        # Tensors, so that a CUDA graph sees them change.
        self.rate = torch.tensor(recipe.learning_rate, device=data.device)
        self.loss = torch.zeros((), device=data.device)  # summed over steps
        self.optimiser = AdamW(self._weights, self.rate, recipe)
        self._forward: nn.Module = model
        if distributed.processes() > 1:
            self._forward = nn.parallel.DistributedDataParallel(
                model, broadcast_buffers=False, find_unused_parameters=True
            )
        # A user's module may keep state between calls, and it draws from torch's one random state. So do
        # the reference and the kernels.
        self._runs_side_by_side = (
            self._forward is model and registry.is_ours(model.plan.backbone) and model.run.backend == "auto"
        )

    def __call__(self, windows: np.ndarray) -> None:
        """A step on these windows, of which this process takes its share."""
        sizes, processes = self.data.windows, distributed.processes()
        mine = windows[distributed.rank() :: processes]
        # DistributedDataParallel averages the gradients, and every process must bring one.
        each = processes / sizes.scored[windows].sum() if len(mine) else 0.0
        pieces = self._pieces(mine if len(mine) else windows[:1])
        self.optimiser.zero_grad()
        if len(pieces) > 1 and self._runs_side_by_side:
            seeds = draws.integers(2**62, len(pieces), device=self.data.device).tolist()
            losses = [partial(self._loss_from_seed, *pair, each) for pair in zip(seeds, pieces, strict=True)]
            self.loss += backward_side_by_side(losses, self._weights)
        else:
            for piece in pieces:
                last = piece is pieces[-1] or self._forward is self.model
                with nullcontext() if last else self._forward.no_sync():  # type: ignore[operator]
                    self._backward(self._forward, self._batch(piece, each))
        self._update()
        if processes > 1:
            distributed.agree_on(list(_saved_buffers(self.model).values()))

    @torch.no_grad()
    def pass_on_buffers(self) -> None:
        """Give `averaged` the buffers as training has left them, such as a batch norm's statistics."""
        copies = _saved_buffers(self.averaged)
        for name, buffer in _saved_buffers(self.model).items():
            copies[name].copy_(buffer)

    def of_fixed_size(self, windows: Tensor, capacity: int, depth: int | None = None) -> None:
        """The same step with shapes that do not depend on the data, and nothing read on the host.

        The windows hold at most `capacity` tokens together, and each at most `depth`, or a whole window.
        """
        self.gradients_of_fixed_size(windows, capacity, depth)
        self._update()

    def gradients_of_fixed_size(self, windows: Tensor, capacity: int, depth: int | None = None) -> None:
        """The part of `of_fixed_size` that changes no weight. It adds to `loss`."""
        history, rows, scored = self.data.assemble(windows, capacity, depth or self.data.window)
        batch = Batch(self.data.columns[rows], history, None, scored / scored.sum())
        self.optimiser.zero_grad()
        if self._rounded is None:
            self._backward(self._forward, batch)
        else:
            self._rounded.refresh()
            self._backward(self._rounded.model, batch)
            self._rounded.pass_on_gradients()

    @cached_property
    def _rounded(self) -> RoundedWeights | None:
        """A user's module may read its weights in any way, so it keeps them as they are."""
        suits = registry.is_ours(self.model.plan.backbone) and uses_bfloat16(self.data.device, self.precision)
        return RoundedWeights(self.model) if suits else None

    def _pieces(self, windows: np.ndarray) -> list[np.ndarray]:
        """The windows in groups, the costliest first. They never depend on the number of cores."""
        lengths = self.data.windows.length
        tokens = int(lengths[windows].sum())
        # A one-cycle model's steps are so quick that Python takes most of their time, on one core anyway.
        halves = self._runs_side_by_side and not self.recipe.one_cycle and tokens >= FEWEST_TO_HALVE
        if self.data.device.type != "cpu" or (tokens <= CPU_TOKENS and not halves):
            return [windows]
        pairs = -(-tokens // (2 * CPU_TOKENS))  # an even number of pieces leaves fewer cores idle
        return in_pieces(windows, lengths, -(-tokens // (2 * pairs)))[::-1]

    def _batch(self, windows: np.ndarray, each: float) -> Batch:
        """The batch of these windows, in which `each` is a scored token's share of the loss."""
        history, rows, scored = self.data.assemble_exactly(windows, GRAIN)
        share = torch.zeros(len(rows), device=rows.device).index_fill_(0, scored, each)
        # Any unscored token can fill up the wanted ones, since its share is 0.
        count = -(-len(scored) // GRAIN) * GRAIN
        if count >= len(rows):
            return Batch(self.data.columns[rows], history, None, share)
        wanted = (share == 0).to(torch.uint8).argsort(stable=True)[:count].sort().values
        return Batch(self.data.columns[rows], history, wanted, share)

    def _loss_from_seed(self, seed: int, windows: np.ndarray, each: float) -> Tensor:
        with draws.own_random_state(seed), torch.enable_grad():
            return self._loss(self.model, self._batch(windows, each))

    def _loss(self, model: nn.Module, batch: Batch) -> Tensor:
        with training_precision(self.data.device, self.precision):
            return model(batch)

    def _backward(self, model: nn.Module, batch: Batch) -> None:
        loss = self._loss(model, batch)
        loss.backward()
        self.loss += loss.detach()

    @torch.no_grad()
    def _update(self) -> None:
        nn.utils.clip_grad_norm_(self._weights, CLIP_NORM, foreach=True)
        self.optimiser.step()
        torch._foreach_lerp_(self._averages, self._weights, 1 - self.recipe.averaging)


def _saved_buffers(model: Model) -> dict[str, Tensor]:
    """They are looked up afresh each time, since a module may replace a buffer instead of changing it."""
    saved = model.members.state_dict(keep_vars=True)
    return {name: buffer for name, buffer in model.members.named_buffers() if name in saved}
