"""One optimiser step: batch assembly, forward, backward, clipping, AdamW and the weight average."""

from collections.abc import Iterator
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.batching.windows import in_pieces
from goodfast.hardware import training_precision
from goodfast.models.model import Model
from goodfast.models.recipe import Recipe
from goodfast.training import distributed
from goodfast.training.optimiser import AdamW

CLIP_NORM = 1.0
CPU_TOKENS, MOST_THREADS = 3072, 4  # a step runs in pieces of this size a thread, which stay in the cache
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

    def __call__(self, windows: np.ndarray) -> None:
        """A step on these windows, of which this process takes its share."""
        pieces = list(self._pieces(windows))
        self.optimiser.zero_grad()
        for piece in pieces:
            last = piece is pieces[-1] or self._forward is self.model
            with nullcontext() if last else self._forward.no_sync():  # type: ignore[operator]
                self._backward(piece)
        self._update()

    def of_fixed_size(self, windows: Tensor, capacity: int, depth: int | None = None) -> None:
        """The same step with shapes that do not depend on the data, and nothing read on the host.

        The windows hold at most `capacity` tokens together, and each at most `depth`, or a whole window.
        """
        history, rows, scored = self.data.assemble(windows, capacity, depth or self.data.window)
        self.optimiser.zero_grad()
        self._backward(Batch(self.data.columns[rows], history, None, scored / scored.sum()))
        self._update()

    def _pieces(self, windows: np.ndarray) -> Iterator[Batch]:
        sizes, processes = self.data.windows, distributed.processes()
        mine = windows[distributed.rank() :: processes]
        # DistributedDataParallel averages the gradients, and every process must bring one.
        each = processes / sizes.scored[windows].sum() if len(mine) else 0.0
        cached = CPU_TOKENS * min(torch.get_num_threads(), MOST_THREADS)
        tokens = cached if self.data.device.type == "cpu" else len(windows) * self.data.window
        for piece in in_pieces(mine if len(mine) else windows[:1], sizes.length, tokens):
            history, rows, scored = self.data.assemble_exactly(piece, GRAIN)
            share = torch.zeros(len(rows), device=rows.device).index_fill_(0, scored, each)
            # Any unscored token can fill up the wanted ones, since its share is 0.
            wanted = (
                (share == 0)
                .to(torch.uint8)
                .argsort(stable=True)[: -(-len(scored) // GRAIN) * GRAIN]
                .sort()
                .values
            )
            yield Batch(self.data.columns[rows], history, None if len(wanted) == len(rows) else wanted, share)

    def _backward(self, batch: Batch) -> None:
        with training_precision(self.data.device, self.precision):
            loss = self._forward(batch)
        loss.backward()
        self.loss += loss.detach()

    @torch.no_grad()
    def _update(self) -> None:
        nn.utils.clip_grad_norm_(self._weights, CLIP_NORM, foreach=True)
        self.optimiser.step()
        torch._foreach_lerp_(self._averages, self._weights, 1 - self.recipe.averaging)
