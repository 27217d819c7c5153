"""The one training loop: epochs, validation, early stopping, and the state that resumes it."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Dataset
from goodfast.cores import single_threaded
from goodfast.errors import TrainingError
from goodfast.good.training_passes import ROLLOUT_STEPS
from goodfast.hardware import seeded, training_precision
from goodfast.inference import metrics
from goodfast.inference.bulk.predict import predict
from goodfast.inference.intervals import auc_gain
from goodfast.models import registry
from goodfast.models.model import Model
from goodfast.models.recipe import Recipe
from goodfast.training import distributed
from goodfast.training.data import TrainingData
from goodfast.training.graphed import GraphedSteps, why_not_graphed
from goodfast.training.schedule import Schedule
from goodfast.training.step import Step

logger = logging.getLogger("goodfast")


@dataclass(frozen=True)
class Validation:
    data: Dataset
    rows: Tensor
    correct: Tensor
    student: np.ndarray  # of each row

    def measure(self, model: Model, precision: str = "float32") -> tuple[float, float]:
        """The AUC and the log loss."""
        answers = self.probabilities(model, precision), self.correct.cpu().numpy()
        figures = [metrics.auc(*answers), metrics.log_loss(*answers)]
        pair = torch.tensor(figures, dtype=torch.float64, device=self.data.device)
        auc, loss = distributed.mean_over_processes(pair).tolist()
        return auc, loss

    def probabilities(self, model: Model, precision: str = "float32") -> np.ndarray:
        """The model's chance of a right answer for each validation answer."""

        def read(batch: Batch) -> Tensor:
            with training_precision(self.data.device, precision):  # in whichever thread is given the batch
                return model.probability(batch)

        return (
            predict(read, self.data, parallel=registry.is_ours(model.plan.backbone))[self.rows].cpu().numpy()
        )

    def least_gain(self, new: np.ndarray, old: np.ndarray) -> float:
        """The lower end of the paired 95% interval of the gain in AUC between two sets of probabilities."""
        low = auc_gain(new, old, self.correct.cpu().numpy(), self.student).low
        # Processes may round differently, and must all make the same choice.
        return distributed.mean_over_processes(torch.tensor(low, device=self.data.device)).item()


def merit(auc: float, loss: float) -> float:
    """What early stopping raises. Validation answers that are all alike have no AUC."""
    return -loss if math.isnan(auc) else auc


class Loop:
    """Trains a model. `best` holds the averaged weights that did best on validation, or the last."""

    def __init__(
        self,
        model: Model,
        data: TrainingData | list[Dataset],
        validation: Validation | None,
        recipe: Recipe,
        schedule: Schedule,
        seed: int,
        precision: str,
    ) -> None:
        self.data, self.validation, self.recipe, self.seed = data, validation, recipe, seed
        self.schedule = schedule
        self.step = Step(model, data[0], recipe, precision)
        self.step.averaged = self.step.averaged.with_run(sampling_steps=ROLLOUT_STEPS)
        self.best = deepcopy(self.step.averaged).to(model.device)
        self.curve: list[dict[str, Any]] = []
        self.best_epoch, self.best_merit = 0, -math.inf
        self._why_eager = why_not_graphed(model.device, model.plan.backbone, self.step.data.has_bundles)
        if self._why_eager is not None and model.device.type == "cuda":
            logger.info("Training eagerly: %s.", self._why_eager)
        self._graphed: GraphedSteps | None = None

    def run(self, epochs: int, advance: Callable[[float], None] | None = None) -> Iterator[dict[str, Any]]:
        """Yields each epoch's figures, at a point from which `state` can resume.

        `advance` is called after each shard, with the share of an epoch that it was.
        """
        patience = math.inf if self.schedule.prefers_last else self.recipe.patience
        while len(self.curve) < epochs and len(self.curve) - self.best_epoch < patience:
            epoch, began = len(self.curve) + 1, time.perf_counter()
            loss = self.train_epoch(epoch, epochs, advance)
            auc, validation_loss = self._validate()
            if not math.isfinite(loss) or (self.validation and math.isnan(validation_loss)):
                if not self.best_epoch:
                    raise TrainingError("The loss turned NaN in the first epoch. Try a lower learning rate.")
                logger.warning("The loss turned NaN in epoch %d. Keeping epoch %d.", epoch, self.best_epoch)
                return
            if self._keeps(self._merit(auc, validation_loss), is_last=epoch == epochs):
                self.best.load_state_dict(self.step.averaged.state_dict())
                self.best_epoch = epoch
                self.best_merit = self._merit(auc, validation_loss)
            figures = {"loss": loss, "validation_auc": auc, "validation_loss": validation_loss}
            self.curve.append({"epoch": epoch, **figures, "seconds": time.perf_counter() - began})
            yield self.curve[-1]

    def train_epoch(self, epoch: int, epochs: int, advance: Callable[[float], None] | None = None) -> float:
        """The mean loss. All that is random follows from the seed and the epoch, so a resumed run agrees."""
        rng, taken = np.random.default_rng([self.seed, epoch]), 0
        seed = int(np.random.SeedSequence([self.seed, epoch, distributed.rank()]).generate_state(1)[0])
        self.step.loss.zero_()
        with seeded(seed, self.step.data.device), single_threaded():
            for done, number in enumerate(rng.permutation(len(self.data)).tolist()):
                shard = self.data[number]
                steps = self.schedule.steps(shard.windows.length, rng)
                progress = (done + (np.arange(len(steps)) + 0.5) / len(steps)) / len(self.data)
                self._take_steps(shard, steps, self.schedule.rates(epoch, epochs, progress))
                taken += len(steps)
                if advance is not None:
                    advance(1 / len(self.data))
        self.step.pass_on_buffers()
        return distributed.mean_over_processes(self.step.loss).item() / taken

    def _take_steps(self, shard: Dataset, steps: list[np.ndarray], rates: np.ndarray) -> None:
        if shard is not self.step.data:  # a graph holds the addresses of one shard's columns
            self._why_eager = self._why_eager or (self._graphed.reason if self._graphed else None)
            self.step.data, self._graphed = shard, None
        if self._why_eager is None:
            self._graphed = self._graphed or GraphedSteps(self.step)
            self._graphed(steps, rates)
        else:
            for windows, rate in zip(steps, rates.tolist(), strict=True):
                self.step.rate.fill_(rate)
                self.step(windows)

    def _keeps(self, merit: float, is_last: bool) -> bool:
        """Whether the epoch that has just ended takes the place of the best so far."""
        if self.validation is None or merit > self.best_merit:
            return True
        if not (is_last and self.schedule.prefers_last):
            return False
        earlier, last = map(self.validation.probabilities, (self.best, self.step.averaged))
        return not self.validation.least_gain(earlier, last) > 0

    def _merit(self, auc: float, loss: float) -> float:
        if self.validation is None:
            return -math.inf
        return -loss if len(self.validation.rows) < self.recipe.fewest_for_auc else merit(auc, loss)

    def _validate(self) -> tuple[float, float]:
        if self.validation is None:
            return math.nan, math.nan
        return self.validation.measure(self.step.averaged, self.step.precision)

    def state(self) -> dict[str, Tensor]:
        """With `best` and `curve`, all that it takes to go on."""
        moments = enumerate(self.step.optimiser.state)
        return {
            "best": torch.tensor([self.best_epoch, self.best_merit], dtype=torch.float64),
            **self.step.model.state_dict(prefix="live."),
            **self.step.averaged.state_dict(prefix="averaged."),
            **{f"moments.{i}.{name}": t for i, named in moments for name, t in named.items()},
        }

    def restore(self, state: dict[str, Tensor], best: dict[str, Tensor], curve: list[dict[str, Any]]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}

        self.best.load_state_dict(best)
        self.step.model.load_state_dict(under("live."))
        self.step.averaged.load_state_dict(under("averaged."))
        for i, weight in enumerate(self.step.model.parameters()):
            moments = {name: t.to(weight.device) for name, t in under(f"moments.{i}.").items()}
            self.step.optimiser.state[i].update(moments)
        self.curve = list(curve)
        self.best_epoch, self.best_merit = int(state["best"][0]), float(state["best"][1])
