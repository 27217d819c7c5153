"""What a user can choose about a model and its training."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError, require_choice
from goodfast.good.module import check_steps
from goodfast.good.sampler import SAMPLERS
from goodfast.hardware import PRECISIONS
from goodfast.models import registry
from goodfast.models.base import Recipe
from goodfast.models.model import Blueprint
from goodfast.ops.backend import BACKENDS

LONGEST_WINDOW = 4096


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

    @property
    def backbone_name(self) -> str:
        return registry.name_of(self.backbone)

    @property
    def plugin_name(self) -> str:
        return self.plugin or "none"

    def reading_options(self) -> dict[str, Any]:
        return self._given("columns", "concept_separator", "timestamps")

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def check(self) -> None:
        """Refuse what cannot work, before any data is read."""
        least = {
            "epochs": 1,
            "seed": 0,
            "window": 2,
            "d_model": 1,
            "batch_size": 1,
            "patience": 1,
            "members": 1,
        }
        for name, bound in least.items():
            value = getattr(self, name)
            optional = value is None and getattr(Settings, name) is None
            if not optional and not (isinstance(value, Integral) and int(value) >= bound):
                raise ArgumentError(f"{name} must be a whole number of at least {bound}, not {value!r}.")
        if self.window % 2 or self.window > LONGEST_WINDOW:
            raise ArgumentError(f"window must be even, and at most {LONGEST_WINDOW}, not {self.window}.")
        if not (self.dropout is None or (isinstance(self.dropout, Real) and 0 <= self.dropout < 1)):
            raise ArgumentError(f"dropout must be at least 0 and below 1, not {self.dropout!r}.")
        if not (
            self.learning_rate is None or (isinstance(self.learning_rate, Real) and self.learning_rate > 0)
        ):
            raise ArgumentError(f"learning_rate must be above 0, not {self.learning_rate!r}.")
        if not (isinstance(self.validation_share, Real) and 0 < self.validation_share < 1):
            raise ArgumentError(f"validation_share must lie between 0 and 1, not {self.validation_share!r}.")
        self.check_machine()
        self.blueprint(Sizes(1, 1, 1, self.window))

    def check_machine(self) -> None:
        """The part of `check` that matters to a model that is already trained."""
        if self.sampling_steps != "auto":
            check_steps("sampling_steps", self.sampling_steps)
        for name, choices in {"backend": BACKENDS, "sampler": SAMPLERS, "precision": PRECISIONS}.items():
            require_choice(name, getattr(self, name), choices)

    def recipe(self) -> Recipe:
        given = self._given("batch_size", "learning_rate", "weight_decay", "patience", "members")
        return replace(registry.backbone_type(self.backbone).recipe, **given)

    def blueprint(self, sizes: Sizes) -> Blueprint:
        backbone, plugin = registry.backbone_type(self.backbone), registry.plugin_type(self.plugin_name)
        if not backbone.neural and (self.plugin_name != "none" or self.recipe().members > 1):
            raise ArgumentError(
                f"{self.backbone_name} is not a neural model, so it takes no plug-in or members."
            )
        shared = self._given("d_model", "dropout")
        options = registry.settle_options(
            backbone, self.backbone_name, shared | (self.backbone_options or {})
        )
        plugin_options = registry.settle_options(plugin, self.plugin_name, self.plugin_options or {})
        return Blueprint(
            self.backbone_name,
            self.plugin_name,
            backbone,
            plugin,
            options,
            plugin_options,
            self.recipe().members,
            sizes,
        )
