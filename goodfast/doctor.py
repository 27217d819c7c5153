"""What this machine will run, and why."""

import platform
from typing import Any

import torch

import goodfast
from goodfast.good.graph import runner_status
from goodfast.hardware import choose_device, uses_bfloat16
from goodfast.ops.check_all import describe
from goodfast.training.graphed import why_not_graphed


def diagnose(device: str = "auto") -> dict[str, Any]:
    chosen = choose_device(device)
    runner, eager = runner_status(), why_not_graphed(chosen)
    return {
        "goodfast": goodfast.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "device": str(chosen),
        "device_name": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else platform.machine(),
        "threads": torch.get_num_threads(),
        **describe(chosen),
        "graph_runner": "built" if runner is None else f"unavailable: {runner}",
        "training_step": "one CUDA graph" if eager is None else f"eager: {eager}",
        "training_precision": "bfloat16" if uses_bfloat16(chosen, "auto") else "float32",
    }
