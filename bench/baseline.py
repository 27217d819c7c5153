"""What turns plain PyTorch into the baseline, and the check that comes before every timing."""

import torch

from bench.hardware import DEVICE, ON_GPU
from goodfast.hardware import uses_bfloat16

EAGER = "eager PyTorch: padded, fp32"
# Hardware that only emulates bfloat16 would make the baseline slow for no good reason.
IN_BFLOAT16 = uses_bfloat16(DEVICE, "auto")
BASELINE_DTYPE = torch.bfloat16 if IN_BFLOAT16 else torch.float32
BASELINE = "baseline: padded, {}, `torch.compile`, {}".format(
    "bf16" if IN_BFLOAT16 else "fp32", "one CUDA graph" if ON_GPU else "no graph (CPU)"
)
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 3e-2}


def compiled(*functions):
    torch.compiler.reset()  # or earlier shapes would use up the limit on recompiling
    return [torch.compile(function, fullgraph=True, dynamic=False) for function in functions]


def graphed(run):
    """`run` as one CUDA graph, captured in the first call. On a CPU, `run` itself."""
    if not ON_GPU:
        return run
    graph, results = torch.cuda.CUDAGraph(), []

    def replay():
        if not results:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                run(), run()
            with torch.cuda.graph(graph):
                results.append(run())
        graph.replay()
        return results[0]

    return replay


def checked_error(got, exact, tolerance):
    """The worst relative error of these tensors against their float64 values."""
    pairs = zip(got, exact, strict=True)
    error = float(torch.stack([(a.double() - b).norm() / b.norm() for a, b in pairs]).max())
    assert error < tolerance, f"relative error {error:.1e} against float64"
    return error
