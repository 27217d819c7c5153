"""Fast knowledge tracing. Public names load on first use, so that importing goodfast is instant."""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

# In a checkout this folder shadows the install, which alone holds `kernels` and `_C`.
__path__ = extend_path(__path__, __name__)

_HOMES = {
    "GOOD": "good.module",
    "KnowledgeTracer": "estimator",
    "Student": "student",
    "Log": "data.log",
    "read_log": "io.read",
    "simulate": "data.simulate",
    "compare": "evaluation.compare",
    "Search": "evaluation.search",
    "cross_validate": "evaluation.cross_validation",
    "check_causality": "training.causality",
    "Recipe": "models.recipe",
    "Sequences": "models.custom.sequences",
    "Sizes": "data.sizes",
    "ExtraFeature": "data.sizes",
    "write_report": "report.page",
    "plot_knowledge": "report.knowledge_map",
    "reproduce": "experiments.reproduce",
    "GoodfastError": "errors",
}
__all__ = sorted([*_HOMES, "splits"])


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("goodfast")
    if name == "splits":
        return import_module("goodfast.splits")
    if name not in _HOMES:
        raise AttributeError(f"module 'goodfast' has no attribute {name!r}")
    with import_module("goodfast.errors").explaining_shortages():
        return getattr(import_module(f"goodfast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
