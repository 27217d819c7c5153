"""Migrations of a model's settings, vocabulary and catalogue."""

from collections.abc import Callable

import numpy as np

from goodfast.checkpoint.folder import Checkpoint
from goodfast.checkpoint.packing import QUESTION_NUMBERS


def _add_extra_inputs(checkpoint: Checkpoint) -> None:
    checkpoint.description["vocabulary"] |= {"categories": {}, "number_names": []}
    checkpoint.weights[QUESTION_NUMBERS] = np.empty((1, 0), np.float32)


def _add_retired_questions(checkpoint: Checkpoint) -> None:
    checkpoint.description["retired"] = []


def _keep_goods_mlp_head(checkpoint: Checkpoint) -> None:
    """GOOD had its MLP head on every backbone. On lpkt that is no longer the default."""
    model = checkpoint.description["model"]
    if (model["backbone"], model["plugin"]) == ("lpkt", "good"):
        model["plugin_options"]["mlp_head"] = True


def _add_courses(checkpoint: Checkpoint) -> None:
    checkpoint.description["courses"] = {}


def _drop_settings_that_did_nothing(checkpoint: Checkpoint) -> None:
    """The logistic models accepted these and ignored them. They now refuse them."""
    if checkpoint.description["model"]["backbone"] in ("best_lr", "das3h", "irt", "pfa"):
        ignored = ("learning_rate", "weight_decay", "batch_size", "patience")
        checkpoint.description["settings"] |= dict.fromkeys(ignored)


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {
    1: [_add_extra_inputs, _add_retired_questions, _keep_goods_mlp_head],
    2: [_add_courses, _drop_settings_that_did_nothing],
}
