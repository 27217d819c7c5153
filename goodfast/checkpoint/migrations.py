"""Brings a model that an earlier release saved up to the current format, without changing its predictions.

Each step edits a freshly read `Checkpoint` in place. The folder itself is never changed.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from goodfast.checkpoint.folder import FORMAT_VERSION, Checkpoint
from goodfast.checkpoint.hashing import hash_names, hash_questions, salted, scramble
from goodfast.checkpoint.packing import QUESTION_NUMBERS
from goodfast.checkpoint.record import ENTRY, TrainingRecord
from goodfast.data.schema import Schema
from goodfast.data.sizes import Sizes
from goodfast.features.easiness import ESTIMATE, KINDS, SET_KINDS, WEIGHT
from goodfast.features.tallies import Tallies, for_each_key
from goodfast.models.backbones.tally import CONCEPT_SCALE, input_names, with_columns


def _add_extra_inputs(checkpoint: Checkpoint) -> None:
    checkpoint.description["vocabulary"] |= {"categories": {}, "number_names": []}
    checkpoint.weights[QUESTION_NUMBERS] = torch.empty(1, 0)


def _reading_options_to_schema(checkpoint: Checkpoint) -> None:
    description = checkpoint.description
    description["schema"] = Schema().with_options(description.pop("reading")).to_json()


def _drop_hashes_of_marks(checkpoint: Checkpoint) -> None:
    """Keep each student's id, count and first question. The other hashes, and the log's, held marks."""
    checkpoint.description["log"] = None
    old = checkpoint.weights.pop("ledger").numpy()
    old = old[np.argsort(-old[:, 1], kind="stable")]  # an id could have several entries: keep its longest
    old = old[np.unique(old[:, 0], return_index=True)[1]]
    ids, count, first_question = old[:, 0].copy(), old[:, 1], old[:, 3]

    questions = pd.Index(checkpoint.description["vocabulary"]["questions"], dtype=object)
    old_hashes = scramble(hash_names(questions)) * np.uint64(0x9E3779B97F4A7C15)
    which = pd.Index(old_hashes.view(np.int64)).get_indexer(pd.Index(first_question))
    salt, entries = TrainingRecord().salt, np.zeros(len(old), ENTRY)
    entries["id"] = entries["plain_id"] = salted(ids, salt)
    entries["count"], entries["first_question"] = count, np.append(hash_questions(questions), 0)[which]
    entries["first_time"] = entries["last_time"] = np.nan
    checkpoint.record = TrainingRecord(entries[np.argsort(entries["id"])], salt).to_tensors()


def _add_retired_questions(checkpoint: Checkpoint) -> None:
    checkpoint.description["retired"] = []


def _keep_goods_mlp_head(checkpoint: Checkpoint) -> None:
    """GOOD had its MLP head on every backbone. On lpkt that is no longer the default."""
    model = checkpoint.description["model"]
    if (model["backbone"], model["plugin"]) == ("lpkt", "good"):
        model["plugin_options"]["mlp_head"] = True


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
        weights[layer] = with_columns(weights[layer], old_inputs, input_names(sizes)["before.weight"])
        weights[concepts] = weights[concepts] / CONCEPT_SCALE
    for table, kinds in {"by_question": KINDS, "by_set": SET_KINDS, "overall": SET_KINDS}.items():
        old = weights[f"features.{table}"]
        weights[f"features.{table}"] = wider = old.new_zeros(*old.shape[:-1], kinds)
        wider[..., [ESTIMATE, WEIGHT]] = old
    for table, start in Tallies(sizes).state_dict().items():
        weights.setdefault(f"features.{table}", start)


# For each format version, the steps that lead to the next one, in order.
STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {
    1: [
        _add_extra_inputs,
        _reading_options_to_schema,
        _drop_hashes_of_marks,
        _add_retired_questions,
        _keep_goods_mlp_head,
        _widen_tally,
    ],
}


def migrate(checkpoint: Checkpoint) -> Checkpoint:
    """Apply every step from the checkpoint's own format version onwards, and return it."""
    for version in range(checkpoint.format_version, FORMAT_VERSION):
        for step in STEPS[version]:
            step(checkpoint)
    checkpoint.format_version = FORMAT_VERSION
    return checkpoint
