"""What `goodfast serve` tells each of its workers."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ServiceSettings:
    """What each worker needs to know.

    Args:
        model: the folder of a saved model.
        store: the path of a SQLite file, or a `postgresql://` URL.
        token: the bearer token that requests must carry, if any.
        cache_mb: the memory in which a worker keeps students' states.
        loading: further arguments of `KnowledgeTracer.load`.
    """

    model: str
    store: str
    token: str | None
    cache_mb: int
    loading: dict[str, Any]
