"""What a user can choose about a model and its training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from goodfast.data.schema import Schema
from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError, require_choice
from goodfast.io.options import column_names
from goodfast.models import registry
from goodfast.models.blueprint import Blueprint
from goodfast.models.recipe import Pretrained, Recipe
from goodfast.run_config import BACKENDS, PRECISIONS, SAMPLERS, check_steps

LONGEST_WINDOW = 4096
GRADIENT_SETTINGS = ("learning_rate", "weight_decay", "batch_size", "patience")
OPTION_GROUPS = ("backbone_options", "plugin_options")
LARGEST_SEED, LARGEST_SIZE = 2**64 - 1, 2**31 - 1  # the most that torch takes

_LEAST_WHOLE_NUMBERS = {
    "epochs": 1,
    "seed": 0,
    "window": 2,
    "d_model": 1,
    "batch_size": 1,
    "patience": 1,
    "members": 1,
}
_REAL_NUMBERS: dict[str, tuple[Callable[[float], bool], str]] = {
    "dropout": (lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "learning_rate": (lambda value: 0 < value < math.inf, "a number above 0"),
    "weight_decay": (lambda value: 0 <= value < math.inf, "a number of at least 0"),
    "validation_share": (lambda value: 0 < value < 1, "between 0 and 1"),
}


def _without_numpy(value: Any) -> Any:
    """NumPy scalars as Python's own, in a dict too. A value that holds none comes back as the same object.

    Torch treats NumPy scalars differently: a np.float64 rate makes a float64 tensor, for example.
    Scikit-learn's `clone` requires the same object.
    """
    if isinstance(value, dict) and any(isinstance(item, np.generic) for item in value.values()):
        return {name: _without_numpy(item) for name, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


@dataclass(eq=False, repr=False)
class Settings:
    """`KnowledgeTracer`'s parameters. None takes the model's own default."""

    backbone: Any = None
    plugin: str | None = None
    epochs: int = 200
    seed: int = 0
    device: str = "auto"
    sampling_steps: int | str = "auto"
    d_model: int | None = None
    dropout: float | None = None
    window: int = 100
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    members: int | None = None
    validation_share: float = 0.1
    backbone_options: dict[str, Any] | None = None
    plugin_options: dict[str, Any] | None = None
    backend: str = "auto"
    sampler: str = "auto"
    precision: str = "auto"
    columns: dict[str, str] | None = None
    concept_separator: str | None = None
    timestamps: str | None = None
    progress: bool = True
    weight_decay: float | None = None
    features: list[str] | None = None
    known_before: list[str] | None = None
    questions: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        # The constructor, `set_params` and plain assignment all come through here.
        super().__setattr__(name, _without_numpy(value))

    def params(self, deep: bool = False) -> dict[str, Any]:
        """The parameters by name. `deep` adds each option that is set, as in `backbone_options__heads`."""
        params = {name: getattr(self, name) for name in PARAMETERS}
        for group in OPTION_GROUPS if deep else ():
            params |= {f"{group}__{name}": value for name, value in (params[group] or {}).items()}
        return params

    def with_params(self, params: Mapping[str, Any]) -> "Settings":
        """A copy with some parameters changed. They are named as `params(deep=True)` names them."""
        changed = replace(self)
        for name in sorted(params):  # a whole group sorts before its single options
            group, nested, option = name.partition("__")
            require_choice("parameter", group, OPTION_GROUPS if nested else PARAMETERS)
            value = {**(getattr(changed, group) or {}), option: params[name]} if nested else params[name]
            setattr(changed, group, value)
        return changed

    @property
    def backbone_name(self) -> str:
        """What results and saved models call the backbone."""
        return registry.name_of(self.backbone)

    @property
    def plugin_name(self) -> str:
        """The plug-in's name, which is "none" without one."""
        return self.plugin or "none"

    def reading_options(self) -> dict[str, Any]:
        """Those of the parameters that are options of `read_log`, if they are set."""
        return self._given("columns", "concept_separator", "timestamps", "features")

    def feature_names(self, schema: Schema) -> tuple[str, ...]:
        """The extra features to train on. Without `features`, they are all that the log was read with."""
        names = tuple(schema.features) if self.features is None else column_names("features", self.features)
        if unread := [name for name in names if name not in schema.features]:
            raise ArgumentError(
                f"The log was read without the feature {unread[0]!r}. Give its file or table."
            )
        return names

    def known_before_names(self) -> tuple[str, ...]:
        """The extra features whose value is known before its own answer."""
        return column_names("known_before", () if self.known_before is None else self.known_before)

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _left_to_model(self, name: str) -> bool:
        return getattr(self, name) is None and getattr(Settings, name) is None

    def check(self) -> None:
        """Raise `ArgumentError` for a parameter that cannot work, before any data is read."""
        for name, least in _LEAST_WHOLE_NUMBERS.items():
            value, most = getattr(self, name), LARGEST_SEED if name == "seed" else LARGEST_SIZE
            if not (self._left_to_model(name) or (type(value) is int and least <= value <= most)):
                raise ArgumentError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
        if self.window % 2 or self.window > LONGEST_WINDOW:
            raise ArgumentError(f"window must be even, and at most {LONGEST_WINDOW}, not {self.window}.")
        for name, (fits, expected) in _REAL_NUMBERS.items():
            value = getattr(self, name)
            if not (self._left_to_model(name) or (isinstance(value, int | float) and fits(value))):
                raise ArgumentError(f"{name} must be {expected}, not {value!r}.")
        for name in OPTION_GROUPS:
            if not isinstance(value := getattr(self, name), dict | None):
                raise ArgumentError(f"{name} must be a dict, as in {{'heads': 4}}, not {value!r}.")
        named = self.features is not None and column_names("features", self.features)
        if named and not registry.traits(self.backbone).reads_extras:
            raise ArgumentError(
                f"{self.backbone_name} takes no features. Only tally and your own backbone do."
            )
        if not registry.traits(self.backbone).neural and (unused := list(self._given(*GRADIENT_SETTINGS))):
            instead = ' Its option for that is penalty, as in backbone_options={"penalty": 10}.'
            has_penalty = unused[0] == "weight_decay" and "penalty" in registry.traits(self.backbone).options
            raise ArgumentError(
                f"{self.backbone_name} is not trained by gradient steps, so it takes no {unused[0]}."
                + (instead if has_penalty else "")
            )
        self.check_machine()
        self.blueprint(Sizes(1, 1, 1, self.window))

    def check_machine(self) -> None:
        """The part of `check` that matters to a model that is already trained."""
        if self.sampling_steps != "auto":
            check_steps("sampling_steps", self.sampling_steps)
        for name, choices in {"backend": BACKENDS, "sampler": SAMPLERS, "precision": PRECISIONS}.items():
            require_choice(name, getattr(self, name), choices)

    def recipe(self) -> Recipe:
        """The backbone's own training recipe, with the parameters that the user has set in its place."""
        given = self._given("batch_size", "learning_rate", "weight_decay", "patience", "members")
        if (pretrained := self.pretrained_weights()) is None:
            return replace(registry.traits(self.backbone).recipe, **given)
        # A user who sets the patience asks for early stopping, which needs a steady and lower rate.
        steady = replace(pretrained.recipe, one_cycle=False, learning_rate=2e-3, averaging=0.97)
        return replace(steady if self.patience else pretrained.recipe, **given)

    def pretrained_weights(self) -> Pretrained | None:
        """The shipped weights that training starts from, if the backbone has some and they fit this model."""
        shipped, options = registry.traits(self.backbone).pretrained, self._backbone_options()
        if shipped is None or self.plugin_name != "none" or (self.members or 1) > 1:
            return None
        return (
            shipped if all(options.get(name, size) == size for name, size in shipped.shape.items()) else None
        )

    def _backbone_options(self) -> dict[str, Any]:
        return self._given("d_model", "dropout") | (self.backbone_options or {})

    def blueprint(self, sizes: Sizes) -> Blueprint:
        """All that it takes to build this model for a log with these numbers of ids."""
        plugin_options = registry.plugin_options(self.plugin_name, self.plugin_options or {})
        if not registry.traits(self.backbone).neural and (
            self.plugin_name != "none" or self.recipe().members > 1
        ):
            raise ArgumentError(
                f"{self.backbone_name} is not a neural model, so it takes no plug-in or members."
            )
        defaults = pretrained.options if (pretrained := self.pretrained_weights()) else {}
        return Blueprint(
            self.backbone_name,
            self.plugin_name,
            registry.backbone_type(self.backbone) if registry.is_own(self.backbone) else None,
            registry.backbone_options(self.backbone, defaults | self._backbone_options()),
            plugin_options,
            self.recipe().members,
            registry.traits(self.backbone).features.settle(sizes),
        )


PARAMETERS = tuple(field.name for field in fields(Settings))
