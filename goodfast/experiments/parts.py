"""The papers' experiments, as lists of the models that each compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from goodfast.models import registry

WITH_PLUGINS = ("dkt", "lpkt", "akt", "diskt", "folibikt")
WITHOUT_PLUGINS = ("dtransformer", "sparsekt", "simplekt")
ABLATED = ("akt", "diskt", "folibikt")
TBKT_TABLE = ("irt", "pfa", "das3h", "dkt", "sakt", "saint_plus", "tbkt")
# The paper's DKT-GOOD has question embeddings that its DKT lacks. They must not pass for GOOD's gain.
UNDER_GOOD: dict[Any, str] = {"dkt": "qdkt"}
# Our additions to a paper's model, reported on rows of their own.
EXTRA_ROWS: dict[Any, dict[str, Any]] = {"irt": {"estimate_ability": True}}

WEIGHTS = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0)
# The paper's training has both of these already.
STEPS_TOWARDS_PAPER = {"joint training": {"joint": True}, "head on the noised target": {"noised_head": True}}
ABLATIONS = {
    "": {},
    "w/o Person": {"token_noise": True},
    "w/o Temporal": {"temporal_conv": False},
    "w/o Both": {"token_noise": True, "temporal_conv": False},
    **STEPS_TOWARDS_PAPER,
}


@dataclass(frozen=True)
class Variant:
    """One row of a part: a backbone, a plug-in and their options. `note` tells it from similar rows."""

    backbone: Any
    plugin: str = "none"
    note: str = ""
    plugin_options: dict[str, Any] = field(default_factory=dict)
    backbone_options: dict[str, Any] = field(default_factory=dict)

    def label(self, caveat: str | None = None) -> str:
        """The row's name, with its note and any `caveat` about the model in brackets."""
        name = registry.name_of(self.backbone) + ("" if self.plugin == "none" else f" + {self.plugin}")
        notes = "; ".join(note for note in (self.note, caveat) if note)
        return f"{name} ({notes})" if notes else name


def _is_neural(backbone: Any) -> bool:
    return registry.backbone_type(backbone).neural


def _alone(backbone: Any) -> list[Variant]:
    options = EXTRA_ROWS.get(backbone)
    more = [Variant(backbone, note=", ".join(options), backbone_options=options)] if options else []
    return [Variant(backbone), *more]


def _with_good(backbone: Any, options: dict[str, dict[str, Any]]) -> list[Variant]:
    """The backbone that GOOD sits on, then GOOD with each set of options."""
    if not _is_neural(backbone):
        return []
    under = UNDER_GOOD.get(backbone, backbone)
    return [Variant(under), *(Variant(under, "good", note, each) for note, each in options.items())]


def _pair(backbone: Any) -> list[Variant]:
    return _with_good(backbone, {"": {}})


def _compared(backbone: Any) -> list[Variant]:
    if backbone in WITHOUT_PLUGINS or not _is_neural(backbone):
        return [Variant(backbone)]
    return [Variant(backbone), Variant(backbone, "hd"), *_pair(backbone)]


def _ablated(backbone: Any) -> list[Variant]:
    return _with_good(backbone, ABLATIONS)


def _swept(backbone: Any) -> list[Variant]:
    # Only under joint training can λ reach the backbone, as it does in the paper.
    options = {f"joint training, λ = {w:g}": {"joint": True, "generation_weight": w} for w in WEIGHTS}
    return _with_good(backbone, options)


@dataclass(frozen=True)
class Part:
    """One table or figure of a paper. `expand` gives the rows for each backbone."""

    title: str
    backbones: tuple[str, ...]
    expand: Callable[[Any], list[Variant]]
    columns: tuple[str, ...] = ("auc",)
    protocol: str = "paper"
    against_full: bool = False  # whether each variant of GOOD is also tested against GOOD as it stands

    def variants(self, backbones: Sequence[Any] | None, as_paper: bool = False) -> list[Variant]:
        """The part's distinct rows, for these backbones or else for its own."""
        every = [variant for backbone in backbones or self.backbones for variant in self.expand(backbone)]
        if as_paper:
            every = [_as_paper(variant) for variant in every if variant.note not in STEPS_TOWARDS_PAPER]
        return [variant for i, variant in enumerate(every) if variant not in every[:i]]


def _as_paper(variant: Variant) -> Variant:
    if variant.plugin != "good":
        return variant
    return replace(variant, plugin_options=variant.plugin_options | {"as_paper": True})


PARTS = {
    "table2": Part(
        "GOOD, Table 2: plain, HD and GOOD", WITHOUT_PLUGINS + WITH_PLUGINS, _compared, ("auc", "acc", "rmse")
    ),
    "table3": Part("GOOD, Table 3: KL and L2", ABLATED, _pair, ("kl", "l2")),
    "ablations": Part("GOOD, Figure 3: ablations", ABLATED, _ablated, against_full=True),
    "lambda": Part("GOOD, Figure 4: the weight λ of the generation loss", ABLATED, _swept),
    "efficiency": Part(
        "GOOD, Figure 5: AUC against parameters and time",
        WITH_PLUGINS,
        _compared,
        ("auc", "parameters", "epoch_seconds"),
    ),
    "tsne": Part("GOOD, Figure 1b: t-SNE of the head's input", ("akt",), _pair),
    "tbkt": Part("TBKT, Table II", TBKT_TABLE, _alone, ("auc", "acc"), protocol="full"),
}
