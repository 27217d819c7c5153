"""This process's place among those that train one model together."""

import sys


def is_first_process() -> bool:
    """Whether this process is the one that writes files. Without torch loaded, there is no other."""
    distributed = sys.modules.get("torch.distributed")
    return not (
        distributed and distributed.is_available() and distributed.is_initialized() and distributed.get_rank()
    )
