"""What there is to know of `tally` without building it in torch: its recipe, its inputs and its weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from goodfast.data.sizes import Sizes
from goodfast.models.recipe import Pretrained, Recipe
from goodfast.models.tally.columns import AGES
from goodfast.models.tally.fading import STARTS, ages_of
from goodfast.models.tally.features import Tallies, feature_names

# Concept vectors start at zero and each is seen rarely. Scaling them up makes them learn that much faster.
CONCEPT_SCALE = 4.0
WIDTH, HEAD_WIDTH, DROPOUT = 48, 96, 0.3
EVERY_INPUT = Sizes(1, 1, 1, 100, has_timestamps=True, has_elapsed=True, has_credit=True)

FEATURES = Tallies
OPTIONS = {"d_model": WIDTH, "d_head": HEAD_WIDTH, "dropout": DROPOUT}
RECIPE = Recipe(batch_size=64, learning_rate=3e-3, patience=4, fewest_for_auc=2000, averaging=0.97)
PRETRAINED = Pretrained(
    Path(__file__).with_name("pretrained.safetensors"),
    shape={"d_model": WIDTH, "d_head": HEAD_WIDTH},
    options={"dropout": 0.0},
    recipe=replace(
        RECIPE,
        one_cycle=True,
        overlap=False,
        learning_rate=7e-3,
        weight_decay=0.1,
        betas=(0.6, 0.99),
        averaging=0.0,
    ),
)


def input_names(sizes: Sizes, own_head: bool = True) -> dict[str, list[str]]:
    """What each column of the two input layers reads: before the answer is given, and after it.

    A plug-in's head has no slopes of fading, so with one the first layer reads the ages too.
    """
    before = [name for name in feature_names(sizes) if not (own_head and name in AGES)]
    after = ["sign", "surprise"]
    after += ["interval", "interval squared"] * sizes.has_timestamps
    after += ["duration", "duration squared", "signed duration"] * sizes.has_elapsed
    return {"before.weight": before + ["lag"] * reads_lag(sizes), "after.weight": after}


def reads_lag(sizes: Sizes) -> bool:
    """Whether the gap before the last answer is an input of its own, as it is in earlier models."""
    return sizes.has_timestamps and not ages_of(sizes)


def head_outputs(sizes: Sizes) -> int:
    """The head gives a logit, and then the slopes of fading."""
    return 1 + ages_of(sizes) * len(STARTS)


def category_tables(sizes: Sizes) -> list[tuple[int, int, bool]]:
    """For each extra feature that holds categories: its column, its codes and whether it is known before."""
    features = enumerate(sizes.features.values())
    return [(column, feature.codes, feature.known_before) for column, feature in features if feature.codes]


def shipped_weights(sizes: Sizes) -> dict[str, np.ndarray]:
    """Every weight of a pretrained network of these sizes. What simulated schools cannot teach is zero."""
    with safetensors.safe_open(PRETRAINED.file, "numpy") as file:
        shipped = json.loads(file.metadata()["columns"])
    weights = safetensors.numpy.load_file(PRETRAINED.file)
    for layer, names in input_names(sizes).items():
        columns = [shipped[layer].index(name) if name in shipped[layer] else -1 for name in names]
        weights[layer] = np.pad(weights[layer], ((0, 0), (0, 1))).take(columns, 1)
    for name in ("head.layers.2.weight", "head.layers.2.bias"):
        weights[name] = weights[name][: head_outputs(sizes)]
    weights["concept.weight"] = np.zeros((sizes.concepts, WIDTH), np.float32)
    for column, codes, _ in category_tables(sizes):
        weights[f"categories.{column}.weight"] = np.zeros((codes, WIDTH), np.float32)
    return weights
