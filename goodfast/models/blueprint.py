"""The description of a model, which needs no torch until its classes are asked for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.models import registry

if TYPE_CHECKING:
    from goodfast.models.base import Backbone, Plugin

FEATURES = "features."  # precedes the names of the features' tables among a model's weights


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a model again."""

    backbone_name: str
    plugin_name: str
    own_backbone: "type[Backbone] | None"  # the user's class, which no name can stand for
    backbone_options: dict[str, Any]
    plugin_options: dict[str, Any]
    members: int
    sizes: Sizes
    own_plugin: "type[Plugin] | None" = None  # likewise, for the leak check

    @property
    def label(self) -> str:
        """The model's name in results, such as "akt + good"."""
        return (
            self.backbone_name if self.plugin_name == "none" else f"{self.backbone_name} + {self.plugin_name}"
        )

    @property
    def backbone(self) -> "type[Backbone]":
        """The backbone's class."""
        return self.own_backbone or registry.backbone_type(self.backbone_name)

    @property
    def plugin(self) -> "type[Plugin]":
        """The plug-in's class."""
        return self.own_plugin or registry.plugin_type(self.plugin_name)

    @property
    def has_numpy_form(self) -> bool:
        """Whether the model can predict without torch."""
        return not (self.own_backbone or self.own_plugin) and self.label == registry.DEFAULT_BACKBONE

    def new_features(self) -> Features:
        """The model's running features, before they have learned anything."""
        features = registry.traits(self.own_backbone or self.backbone_name).features(self.sizes)
        features.configure(self.backbone_options)
        return features
