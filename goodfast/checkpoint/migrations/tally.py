"""Migrations of the default model's weights and tables."""

from collections.abc import Callable

import numpy as np

from goodfast.checkpoint.folder import Checkpoint


def _for_each_key(*names: str) -> list[str]:
    return [f"{name} by {key}" for name in names for key in ("student", "question", "concept")]


TALLIES = _for_each_key(
    "wins", "losses", "surprise", "short run", "medium run", "long run", "last", "steps since"
)


def _columns_of_version_2(sizes: dict) -> list[str]:
    """What the first layer read in format version 2, apart from extra features."""
    timed = [*_for_each_key("time since", "added by break", "spacing"), "break"]
    return [
        *("easiness", "set easiness", "certainty", "set certainty", "audience"),
        *("first attempt", "first attempt if new", "discrimination", "discrimination by ability"),
        *TALLIES,
        *_for_each_key("last duration") * sizes["has_elapsed"],
        *timed * sizes["has_timestamps"],
    ]


def _widen_tally(checkpoint: Checkpoint) -> None:
    """Give `tally` its newer inputs, with weights of zero, and room for the evidence that they need."""
    model, weights = checkpoint.description["model"], checkpoint.weights
    if model["backbone"] != "tally":
        return
    sizes = model["sizes"]
    timed = [*_for_each_key("time since"), "lag"] * sizes["has_timestamps"]
    old = ["easiness", "set easiness", "certainty", *TALLIES, *timed]
    new = _columns_of_version_2(sizes) + ["lag"] * sizes["has_timestamps"]
    columns = [old.index(name) if name in old else -1 for name in new]
    for member in range(model["members"]):
        layer, concepts = (f"members.{member}.backbone.{name}.weight" for name in ("before", "concept"))
        weights[layer] = np.pad(weights[layer], ((0, 0), (0, 1))).take(columns, 1)
        weights[concepts] = weights[concepts] / 4  # they are now scaled up by as much when they are read
    for table, kinds in {"by_question": 7, "by_set": 4, "overall": 4}.items():
        evidence = weights[f"features.{table}"]
        weights[f"features.{table}"] = wider = np.zeros((*evidence.shape[:-1], kinds), evidence.dtype)
        wider[..., [0, 2]] = evidence  # the estimate and its weight
    weights["features.trust"] = np.ones(sizes["concept_sets"])
    weights["features.by_concept"] = np.zeros((sizes["concepts"], 4))
    weights["features.prior"] = np.zeros((0, 2))


def _name_columns(checkpoint: Checkpoint) -> None:
    """The model goes on computing the features that it was trained with."""
    if (model := checkpoint.description["model"])["backbone"] == "tally":
        model["sizes"]["columns"] = _columns_of_version_2(model["sizes"])


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {1: [_widen_tally], 2: [_name_columns]}
