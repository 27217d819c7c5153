"""A trained model as plain arrays. With a NumPy form it predicts as it is, so it never needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from goodfast.features.base import Features
from goodfast.models.blueprint import FEATURES, Blueprint
from goodfast.run_config import RunConfig

if TYPE_CHECKING:
    from goodfast.models.model import Model


def under(prefix: str, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The weights whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


@dataclass(frozen=True, eq=False)
class NumpyModel:
    """What a `Model` has learned. Its members match those of `Model` that bear the same names."""

    plan: Blueprint
    features: Features
    network: dict[str, np.ndarray]  # named as in `Model.state_dict`

    run: ClassVar[RunConfig] = RunConfig()
    device: ClassVar[str] = "cpu"
    sampling_steps: ClassVar[None] = None

    @staticmethod
    def of(plan: Blueprint, network: dict[str, np.ndarray], tables: Mapping[str, np.ndarray]) -> "NumpyModel":
        """The model with this network, whose features have these tables."""
        features = plan.new_features()
        features.load_tables(tables)
        return NumpyModel(plan, features, network)

    def weights(self) -> dict[str, np.ndarray]:
        """The network's weights and the features' tables, as they are saved."""
        return self.network | {FEATURES + name: table for name, table in self.features.tables().items()}

    def with_features(self, features: Features) -> "NumpyModel":
        """A model with other running features and their tables. It shares its network with this one."""
        return replace(self, features=features)

    def in_torch(self, run: RunConfig | None = None) -> "Model":
        """The same model as a torch module on the CPU, ready to predict."""
        import torch

        from goodfast.hardware import seeded
        from goodfast.models.model import Model
        from goodfast.models.weights import as_tensors

        with seeded(0, torch.device("cpu")):  # new layers draw their first weights
            model = Model(self.plan, run).eval().requires_grad_(False)
        model.load_state_dict(as_tensors(self.network))
        model.features = self.features
        return model
