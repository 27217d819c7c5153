"""What turns plain PyTorch into the baseline, and the check that comes before every timing."""

import torch

from bench.hardware import ON_GPU

EAGER = "eager PyTorch: padded, fp32"
BASELINE = "baseline: padded, bf16, `torch.compile`, " + ("one CUDA graph" if ON_GPU else "no graph (CPU)")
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
