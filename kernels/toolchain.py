"""The card and the compiler that a kernel will meet."""

from functools import cache
from typing import NamedTuple

import torch
import triton
from triton.backends.nvidia.compiler import get_ptxas, get_ptxas_version

INTERPRETED: bool = triton.knobs.runtime.interpret
HOPPER = 90
FIRST_SOUND_PTXAS = (13, 3)  # earlier releases miscompile wgmma with an operand in registers


class Card(NamedTuple):
    """What the kernels need to know of a GPU."""

    name: str
    capability: int  # 89 for 8.9
    processors: int
    shared_bytes: int  # of each processor


@cache
def card(device: torch.device) -> Card:
    """The card behind `device`. Triton's interpreter counts as a card with one processor."""
    if device.type != "cuda":
        return Card("interpreter", 80, 1, 164 * 1024)
    found = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    return Card(found.name, capability, found.multi_processor_count, found.shared_memory_per_multiprocessor)


def ptxas_version(capability: int) -> tuple[int, ...]:
    """The release of the assembler that Triton runs for this card. It bundles more than one."""
    return tuple(int(part) for part in get_ptxas(capability).version.split("."))


def wgmma_allowed(capability: int) -> bool:
    """Whether kernels may use Hopper's own matrix instructions."""
    return capability == HOPPER and ptxas_version(capability) >= FIRST_SOUND_PTXAS


@cache
def compiler_options(capability: int) -> dict[str, object]:
    """The options that every launch on such a card is given."""
    options: dict[str, object] = {"enable_fp_fusion": True}  # Triton's default is due to change
    if capability == HOPPER and not wgmma_allowed(capability):
        options["arch"] = "sm80"  # an A100's matrix instructions, in a binary for the real card
    return options


def start(device: torch.device) -> None:
    """Raises if Triton has no assembler, or no C compiler and Python headers to build its launchers with."""
    if not INTERPRETED:
        triton.runtime.driver.active.get_current_device()
        ptxas_version(card(device).capability)


def summary(device: torch.device) -> dict[str, object]:
    """The card and the toolchain, for `goodfast doctor`."""
    name, capability, *_ = card(device)
    if INTERPRETED:
        return {"triton": triton.__version__, "card": "interpreter"}
    return {
        "triton": triton.__version__,
        "card": name,
        "capability": f"{capability // 10}.{capability % 10}",
        "ptxas": ".".join(map(str, ptxas_version(capability))),
        "wgmma": wgmma_allowed(capability),
    }


def fingerprint(device: torch.device) -> str:
    """All that decides the binary that a kernel's source becomes, and how it runs."""
    if INTERPRETED:
        return repr(summary(device))
    knobs = triton.knobs
    settings = knobs.runtime.override_arch, knobs.nvidia.ptxas_options, knobs.nvidia.disable_ptxas_opt
    return repr((summary(device), get_ptxas_version(card(device).capability), settings, torch.version.cuda))
