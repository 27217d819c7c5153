"""pyKT's own classes as backbones, under names such as "pykt:dkvmn". None of pyKT's code is here."""

from goodfast.errors import require_choice
from goodfast.models.custom.pykt.models import MODELS
from goodfast.models.custom.pykt.wrapper import PyktModel


def pykt_class(name: str) -> type[PyktModel]:
    """The module that wraps pyKT's model of this name. Raises `ArgumentError` if pyKT here lacks it."""
    require_choice("pyKT model", name, MODELS)
    MODELS[name].their_class()
    return MODELS[name]
