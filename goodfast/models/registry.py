"""Finds models and plug-ins by name, and settles their options. Only asking for a class imports torch."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from goodfast.errors import ArgumentError, require_choice
from goodfast.features.base import Features
from goodfast.models import backbones, baselines, plugins, tally
from goodfast.models.recipe import Pretrained, Recipe
from goodfast.models.tally import definition

if TYPE_CHECKING:
    from goodfast.models.base import Backbone, Plugin

DEFAULT_BACKBONE = "tally"
PYKT = "pykt:"  # precedes the name of one of pyKT's own classes


class Traits(NamedTuple):
    """What there is to know of a backbone before it is built. `Backbone` explains each."""

    recipe: Recipe
    pretrained: Pretrained | None
    features: type[Features]
    neural: bool
    reads_extras: bool
    options: dict[str, Any]  # with their defaults


@cache
def _names(package: ModuleType) -> tuple[str, ...]:
    return tuple(sorted(module.name for module in pkgutil.iter_modules(package.__path__)))


def backbone_names() -> list[str]:
    """The built-in backbones and baselines, in alphabetical order."""
    return sorted([DEFAULT_BACKBONE, *_names(backbones), *_names(baselines)])


def plugin_names() -> list[str]:
    """The built-in plug-ins, with "none"."""
    return list(_names(plugins))


def name_of(backbone: Any) -> str:
    """What results and saved models call a backbone."""
    if is_pykt(backbone) or not is_own(backbone):
        return DEFAULT_BACKBONE if backbone is None else backbone
    name = backbone.rpartition(":")[2] if isinstance(backbone, str) else backbone_type(backbone).__name__
    # Under one of our names, a saved model would be loaded as ours.
    return f"{name} (yours)" if name in backbone_names() else name


def is_own(backbone: Any) -> bool:
    """Whether `backbone` is a user's class, or names one."""
    return ":" in backbone if isinstance(backbone, str) else backbone is not None


def is_pykt(backbone: Any) -> bool:
    """Whether `backbone` names one of pyKT's models. Such a name can import nothing but pyKT."""
    return isinstance(backbone, str) and backbone.startswith(PYKT)


def is_ours(kind: type) -> bool:
    """Whether `kind` is a built-in backbone, baseline or plug-in."""
    return kind.__module__.startswith(
        tuple(f"{home.__name__}." for home in (backbones, baselines, plugins, tally))
    )


def backbone_type(backbone: Any) -> "type[Backbone]":
    """From a name, a user's class, or "package.module:Class". That imports, so it must come from no file."""
    if is_own(backbone):
        from goodfast.models.custom import adapter

        return adapter.adapt(adapter.user_class(backbone))
    name = name_of(backbone)
    require_choice("backbone", name, backbone_names())
    if name == DEFAULT_BACKBONE:
        return import_module(f"{tally.__name__}.network").BACKBONE
    home = backbones if name in _names(backbones) else baselines
    return import_module(f"{home.__name__}.{name}").BACKBONE


def plugin_type(name: str) -> "type[Plugin]":
    """The class of the plug-in with this name."""
    require_choice("plug-in", name, plugin_names())
    return import_module(f"{plugins.__name__}.{name}").PLUGIN


def traits(backbone: Any) -> Traits:
    """The traits of anything that `backbone_type` takes. The default model's need no torch."""
    if backbone in (None, DEFAULT_BACKBONE):
        return Traits(
            definition.RECIPE, definition.PRETRAINED, definition.FEATURES, True, True, definition.OPTIONS
        )
    kind = backbone_type(backbone)
    return Traits(
        kind.recipe, kind.pretrained, kind.features, kind.neural, kind.reads_extras, _options_of(kind)
    )


def backbone_options(backbone: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Every option with its value. A saved model keeps them all, so a new default cannot move it."""
    return _settled(
        traits(backbone).options,
        name_of(backbone),
        given,
        check_kinds=is_pykt(backbone) or not is_own(backbone),
    )


def plugin_options(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """As `backbone_options`, for the plug-in with this name."""
    return _settled({} if name == "none" else _options_of(plugin_type(name)), name, given, check_kinds=True)


def _options_of(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def _settled(defaults: dict[str, Any], name: str, given: dict[str, Any], check_kinds: bool) -> dict[str, Any]:
    for option, value in given.items():
        require_choice(f"option of {name}", option, defaults)
        if check_kinds:
            _check_like(defaults[option], value, f"{name}'s option {option}")
    return defaults | given


def _check_like(default: Any, value: Any, what: str) -> None:
    """An option takes values of its default's kind."""
    if isinstance(default, bool):
        fits, kind = isinstance(value, bool), "true or false"
    elif isinstance(default, int):
        least = min(default, 1)
        fits, kind = (
            isinstance(value, Integral) and int(value) >= least,
            f"a whole number of at least {least}",
        )
    elif isinstance(default, float):
        fits, kind = isinstance(value, Real) and float(value) >= 0, "a number of at least 0"
    else:
        return
    if not fits:
        raise ArgumentError(f"{what} must be {kind}, not {value!r}.")


def summary(kind: type) -> str:
    """The first line of a model's docstring."""
    return (inspect.getdoc(kind) or "").partition("\n")[0]


def catalogue() -> list[dict[str, Any]]:
    """Every built-in model and plug-in, with its options' defaults."""
    kinds: list[tuple[str, str, type]] = [
        *((n, "backbone" if (b := backbone_type(n)).neural else "baseline", b) for n in backbone_names()),
        *((name, "plug-in", plugin_type(name)) for name in plugin_names()),
    ]
    return [
        {"name": name, "kind": kind, "summary": summary(model), "options": _options_of(model)}
        for name, kind, model in sorted(kinds, key=lambda entry: entry[1])
    ]
