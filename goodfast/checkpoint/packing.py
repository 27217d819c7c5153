"""Turns a fitted model and its settings into what `folder` writes, and back."""

from dataclasses import asdict, fields
from typing import Any

from goodfast.checkpoint.folder import Checkpoint, Tensors
from goodfast.data.schema import Schema
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ModelFileError
from goodfast.fitted import Fitted
from goodfast.json_values import json_ready
from goodfast.models import registry
from goodfast.models.blueprint import FEATURES, Blueprint
from goodfast.models.numpy_model import NumpyModel, under
from goodfast.record.record import TrainingRecord
from goodfast.run_config import RunConfig
from goodfast.settings import Settings
from goodfast.teaching.mastery import MasteryModel

# These say where and how fast a model runs. They belong to the machine, not to the model.
MACHINE_SETTINGS = ("device", "backend", "sampler", "progress")
MASTERY = "mastery."  # precedes the names of mastery's tables among the weights
QUESTION_NUMBERS = "question_numbers"  # the name of the table of questions among them


def saved_settings(settings: Settings) -> dict[str, Any]:
    """The settings that belong to the model, as JSON values. The table of questions is saved apart."""
    values = {f.name: getattr(settings, f.name) for f in fields(Settings) if f.name not in MACHINE_SETTINGS}
    return json_ready(values | {"backbone": settings.backbone_name, "questions": None})


def pack(
    fitted: Fitted, settings: Settings, log_hash: str | None = None, training: Tensors | None = None
) -> Checkpoint:
    """What to write for a model. `log_hash` and `training` are what it takes to resume its run."""
    plan = fitted.plan
    description = {
        "settings": saved_settings(settings),
        "model": {
            "backbone": plan.backbone_name,
            "plugin": plan.plugin_name,
            "backbone_options": plan.backbone_options,
            "plugin_options": plan.plugin_options,
            "members": plan.members,
            "sizes": asdict(plan.sizes),
            "sampling_steps": fitted.sampling_steps,
        },
        "timestamps_mark_start": fitted.timestamps_mark_start,
        "schema": fitted.schema.to_json(),
        "log": log_hash,
        "best_epoch": fitted.best_epoch,
        "curve": fitted.curve,
        "vocabulary": fitted.vocabulary.to_json(),
        "retired": sorted(fitted.retired),
        "courses": dict(fitted.courses),
    }
    tables = {MASTERY + name: table for name, table in fitted.mastery.arrays().items()}
    tables[QUESTION_NUMBERS] = fitted.vocabulary.extras.numbers
    return Checkpoint(description, fitted.model.weights() | tables, fitted.record.to_tensors(), training)


def model_weights(checkpoint: Checkpoint) -> Tensors:
    """The network's weights, without the tables that are saved beside them."""
    return {
        n: t for n, t in checkpoint.weights.items() if not n.startswith((FEATURES, MASTERY, QUESTION_NUMBERS))
    }


def unpack(checkpoint: Checkpoint, backbone: Any = None) -> Fitted:
    """The model in a migrated checkpoint, on the CPU. `backbone` is the user's class, if it has one."""
    saved, model = checkpoint.description, checkpoint.description["model"]
    if backbone is None and registry.is_pykt(model["backbone"]):
        backbone = model["backbone"]
    if backbone is None and model["backbone"] not in registry.backbone_names():
        raise ModelFileError(
            f"This model was built on the backbone {model['backbone']}, which goodfast does not have. "
            "Name its class with --backbone package.module:Class (backbone= in Python)."
        )
    if backbone is not None and not registry.is_own(backbone) and backbone != model["backbone"]:
        raise ModelFileError(f"This model was built on the backbone {model['backbone']}, not {backbone}.")
    plan = Blueprint(
        model["backbone"],
        model["plugin"],
        registry.backbone_type(backbone) if registry.is_own(backbone) else None,
        model["backbone_options"],
        model["plugin_options"],
        model["members"],
        Sizes.from_json(model["sizes"]),
    )
    arrays = NumpyModel.of(plan, model_weights(checkpoint), under(FEATURES, checkpoint.weights))
    try:
        run = RunConfig(sampling_steps=model["sampling_steps"]) if model["sampling_steps"] else None
        network = arrays if plan.has_numpy_form else arrays.in_torch(run)
    except (RuntimeError, TypeError) as error:  # the weights' shapes, or the options' names
        raise ModelFileError(
            f"The saved weights do not fit the backbone {model['backbone']}: {error}"
        ) from error
    return Fitted(
        network,
        Vocabulary.from_json(saved["vocabulary"], checkpoint.weights[QUESTION_NUMBERS]),
        TrainingRecord.from_tensors(checkpoint.record),
        saved["timestamps_mark_start"],
        Schema.from_json(saved["schema"]),
        saved["curve"],
        saved["best_epoch"],
        mastery=MasteryModel(**under(MASTERY, checkpoint.weights)),
        retired=frozenset(saved["retired"]),
        courses=saved["courses"],
    )
