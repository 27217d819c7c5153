"""Migrations of the default model's weights and tables."""

from collections.abc import Callable

import numpy as np
import torch

from goodfast.checkpoint.folder import Checkpoint
from goodfast.data.sizes import Sizes
from goodfast.features.easiness import ESTIMATE, KINDS, SET_KINDS, WEIGHT
from goodfast.features.tallies import Tallies, for_each_key
from goodfast.models.tally.network import CONCEPT_SCALE, input_names, with_columns


def _widen_tally(checkpoint: Checkpoint) -> None:
    """Give `tally` its newer inputs, with weights of zero, and room for the evidence that they need."""
    model, weights = checkpoint.description["model"], checkpoint.weights
    if model["backbone"] != "tally":
        return
    sizes = Sizes(**model["sizes"])
    tallies = ["wins", "losses", "surprise", "short run", "medium run", "long run", "last", "steps since"]
    timed = [*for_each_key("time since"), "lag"] * sizes.has_timestamps
    old_inputs = ["easiness", "set easiness", "certainty", *for_each_key(*tallies), *timed]
    for member in range(model["members"]):
        layer, concepts = (f"members.{member}.backbone.{name}.weight" for name in ("before", "concept"))
        weights[layer] = with_columns(
            torch.tensor(weights[layer]), old_inputs, input_names(sizes)["before.weight"]
        ).numpy()
        weights[concepts] = weights[concepts] / CONCEPT_SCALE
    for table, kinds in {"by_question": KINDS, "by_set": SET_KINDS, "overall": SET_KINDS}.items():
        old = weights[f"features.{table}"]
        weights[f"features.{table}"] = wider = np.zeros((*old.shape[:-1], kinds), old.dtype)
        wider[..., [ESTIMATE, WEIGHT]] = old
    for table, start in Tallies(sizes).state_dict().items():
        weights.setdefault(f"features.{table}", start.numpy())


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {1: [_widen_tally]}
