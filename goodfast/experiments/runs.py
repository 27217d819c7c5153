"""One model on one fold of one log: the unit that `reproduce` runs, caches and shares between parts."""

import json
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from goodfast.checkpoint.packing import saved_settings
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.evaluation.bootstrap import resampled_aucs
from goodfast.evaluation.cross_validation import Fold, run_fold
from goodfast.inference.predict import predict
from goodfast.io.write import atomic_output
from goodfast.json_values import json_ready
from goodfast.settings import Settings

SAMPLED_ANSWERS, SAMPLED_EACH = 1000, 20  # test answers whose head input is kept: in all, and of one student


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]
    resampled_auc: np.ndarray
    head_input: np.ndarray  # of a sample of test answers, the same for every model
    correct: np.ndarray  # of that sample


@dataclass(frozen=True, eq=False)
class Run:
    log: Log  # already under the protocol
    log_hash: str
    settings: Settings
    protocol: str
    folds: int
    fold: int

    def file(self, folder: Path) -> Path:
        """Named for all that decides the result. Defaults are spelt out, so that a changed one runs again."""
        plan = self.settings.blueprint(Sizes(1, 1, 1, self.settings.window))
        settled = {"backbone_options": plan.backbone_options, "plugin_options": plan.plugin_options}
        key = [
            saved_settings(self.settings) | settled,
            asdict(self.settings.recipe()),
            self.log_hash,
            [self.protocol, self.folds, self.fold],
        ]
        digest = sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()
        return folder / f"{digest[:24]}.safetensors"

    def execute(self, file: Path) -> dict[str, Any]:
        """Train, score and write the outcome. It is whole or absent, whenever the process is stopped."""
        done = run_fold(self.log, self.settings, self.protocol, self.folds, self.fold)
        model, test, seed = done.fitted.model, done.test, [self.settings.seed, self.fold]
        epochs = [epoch["seconds"] for epoch in done.fitted.curve]
        figures = done.figures | {
            "epoch_seconds": float(np.median(epochs)) if epochs else None,
            "caveat": model.plan.backbone.caveat(model.plan.sizes),
            "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "CPU",
        }
        resampled = resampled_aucs(done.probability.numpy(), test.correct, test.student, seed)
        arrays = {"resampled_auc": resampled, **_head_sample(done, seed)}
        with atomic_output(file) as temporary:
            temporary.write_bytes(
                safetensors.numpy.save(arrays, {"figures": json.dumps(json_ready(figures))})
            )
        return figures


def _head_sample(done: Fold, seed: list[int]) -> dict[str, np.ndarray]:
    """The latest answers of a random few test students."""
    test, model = done.test, done.fitted.model
    length = np.diff(test.offsets).clip(max=SAMPLED_EACH)
    order = np.random.default_rng(seed).permutation(len(length))
    wanted = np.isin(test.student, order[length[order].cumsum() <= SAMPLED_ANSWERS])
    wanted &= test.offsets[1:][test.student] - np.arange(len(test)) <= SAMPLED_EACH
    test, wanted = test.select(kept := np.isin(test.student, test.student[wanted])), wanted[kept]
    inputs = predict(model.head_input, model.dataset(done.fitted.encode(test), wanted)).cpu().numpy()
    return {"head_input": inputs[wanted].astype(np.float16), "correct": test.correct[wanted]}


def read_outcome(file: Path) -> Outcome | None:
    """None if the run has yet to be made, or its file is damaged."""
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            arrays = (stored.get_tensor(name) for name in ("resampled_auc", "head_input", "correct"))
            return Outcome(json.loads(stored.metadata()["figures"]), *arrays)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return None
