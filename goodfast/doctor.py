"""What this machine will run, and why."""

import platform
from typing import Any

import torch

import goodfast
from goodfast.cores import available_cores
from goodfast.good.capture import runner_status
from goodfast.good.one_launch import check_default_sampler
from goodfast.good.padded import check_default_packing
from goodfast.hardware import choose_device, uses_bfloat16, why_torch_cannot_run
from goodfast.ops.check_all import describe
from goodfast.training.graphed import why_not_graphed


def diagnose(device: str = "auto") -> dict[str, Any]:
    """Versions, and the path that each kind of work takes on `device`. On a GPU it checks every kernel."""
    chosen = choose_device(device)
    runner, eager = runner_status(), why_not_graphed(chosen)
    kernels = describe(chosen, {"packing": check_default_packing, "sampler": check_default_sampler})
    if device == "auto" and chosen.type == "cpu" and torch.cuda.is_available():
        kernels["reason"] = why_torch_cannot_run(torch.device("cuda"))
    return {
        "goodfast": goodfast.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "device": str(chosen),
        "device_name": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else platform.machine(),
        "threads": available_cores(),
        **kernels,
        "graph_runner": "built" if runner is None else f"unavailable: {runner}",
        "training_step": "one CUDA graph" if eager is None else f"eager: {eager}",
        "training_precision": "bfloat16" if uses_bfloat16(chosen, "auto") else "float32",
    }
