"""Compiles kernels for a card that is not there, through the real launchers, and prints JSON lines.

    python tests/kernels/compile_offline.py CAPABILITY [CASE ...] [--ptxas 13.3] [--quick]

Triton's interpreter must be off. With no case named, it compiles them all. `--ptxas` is the release
that the Hopper guard is told of, in place of the real one. `--quick` assembles the sampler without
optimising it, which leaves its shared memory as it is, but not its registers and spills.
"""

import argparse
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget

from goodfast.cores import available_cores
from goodfast.kernels import adaln, attention, dense, packing, sampler, temporal_conv, toolchain
from goodfast.kernels.launch import only_compiling
from goodfast.kernels.sampler_layout import Layout, choose_tiling

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def rows(count, *shape, dtype=F32, skip=0):
    """With `skip`, a view that starts that many entries into wider rows."""
    size = torch.Size(shape).numel()
    return torch.empty(count, skip + size + skip * 3, dtype=dtype)[:, skip : skip + size].unflatten(1, shape)


def ranges(count, skip):
    return [torch.zeros(count + skip, dtype=torch.int32)[skip:] for _ in range(3)]


def run_rowwise(width, dtype, n, skip):
    x, half = rows(n, width, skip=skip), rows(n, width, dtype=dtype, skip=skip)
    weight, seed = torch.empty(width + skip)[skip:], torch.zeros(1, dtype=torch.int64)
    adaln.forward(x, half, half, F32)
    adaln.backward(x, x, half)
    dense.relu_dropout_backward(half, dense.relu_dropout_forward(half, seed, 0.1), 0.1)
    dense.add_norm_forward(x, half, weight, weight, seed, 0.1, F32)
    dense.add_norm_backward(x, x, half, weight, seed, 0.1)


def run_conv(width, dtype, n, skip):
    x, weight, spans = rows(n, width, dtype=dtype, skip=skip), rows(width, 3 * width), ranges(n, skip)[:2]
    out, inner = temporal_conv.forward(x, x, weight, weight[0, :width], *spans, dtype)
    temporal_conv.backward(out, inner, x, x, weight, *spans, dtype)


def run_attention(k_width, v_width, dtype, extras, n, skip):
    heads = 1 + n % 4
    k, v = (rows(n, heads, width, dtype=dtype, skip=skip) for width in (k_width, v_width))
    decay, slopes = (torch.empty(heads) if name in extras else None for name in ("decay", "slopes"))
    inputs = k, k, v, *((k, v) if "own" in extras else (None, None)), decay, slopes, *ranges(n, skip)
    out, norms = attention.forward(*inputs)
    attention.backward(out, out, norms, *inputs)


def run_packing(width, dtype, n, skip):
    mask = torch.ones(skip + 3 * n, dtype=torch.bool)[skip:].view(n, 3)
    packing.pack(rows(3 * n, width, dtype=dtype, skip=skip).unflatten(0, (n, 3)), mask, F32)


def run_sampler(width, heads, queries, own, n, skip):
    layout = Layout(width, heads, -(-width // heads), 4)
    tiling = choose_tiling(layout, queries, torch.device("cpu"))
    keys = rows(n, 4, heads, layout.head_width, skip=skip)
    given = rows(n, 4, 4, width, skip=skip), keys, keys, *[keys if own else None] * 2
    weights = [torch.empty(1 + skip)[skip:]] * 12
    x, table = rows(n, width, skip=skip), torch.empty(n, width + 2)
    sampler.launch_sampler(layout, tiling, weights, given, *ranges(n, skip)[:2], x, table)


# Every tiling, at the default model's sizes and at awkward ones.
CASES = {
    "rowwise-64": partial(run_rowwise, 64, BF16),
    "rowwise-500": partial(run_rowwise, 500, F32),
    "conv-64": partial(run_conv, 64, BF16),
    "conv-100": partial(run_conv, 100, F32),
    "cross-16": partial(run_attention, 16, 16, F16, ()),
    "monotonic-128": partial(run_attention, 128, 128, F32, ("decay", "own")),
    "monotonic-8": partial(run_attention, 8, 8, BF16, ("decay",)),
    "monotonic-5": partial(run_attention, 5, 20, F32, ("decay", "slopes", "own")),
    "packing-200": partial(run_packing, 200, BF16),
    "sampler-64-few": partial(run_sampler, 64, 4, 100, True),
    "sampler-64-many": partial(run_sampler, 64, 4, 51200, False),
    "sampler-128-many": partial(run_sampler, 128, 4, 51200, False),
    "sampler-256-many": partial(run_sampler, 256, 8, 51200, False),
}


class AbsentDriver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


def resources(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return {
        "kernel": binary.name,
        "target": re.search(r"\.target sm_(\d+)", binary.asm["ptx"])[1],
        "shared": binary.metadata.shared,
        "tensor_memory": binary.metadata.tmem_size,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "wgmma": "wgmma" in binary.asm["ptx"],
    }


def compile_only(capability, quick=False):
    """Turns every launch into a compilation. The list that it returns receives the binaries."""
    binaries, run = [], triton.JITFunction.run
    triton.runtime.driver.set_active(AbsentDriver(capability))
    toolchain.card = lambda device: toolchain.Card("absent", capability, 108, 164 * 1024)

    def compile_instead(kernel, *arguments, warmup, **options):
        if quick and kernel is sampler.sample_kernel:
            options["ptx_options"] = "--opt-level=0"
        binary = run(kernel, *arguments, warmup=True, **options)
        if not warmup:
            binaries.append(binary)
        return binary

    triton.JITFunction.run = compile_instead
    return binaries


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("capability", type=int)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--ptxas")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    if arguments.ptxas:
        toolchain.get_ptxas = lambda capability: triton.knobs.NvidiaTool("", arguments.ptxas)
    binaries = compile_only(arguments.capability, arguments.quick)
    names = arguments.cases or list(CASES)
    # As a first use on a card does, this compiles side by side. The runs below then find every binary ready.
    with ThreadPoolExecutor(available_cores()) as compilers, only_compiling(compilers):
        for name in names:
            CASES[name](n=64, skip=0)
    compiled_later = []
    triton.knobs.runtime.jit_post_compile_hook = lambda **about: compiled_later.append(about["fn"].name)
    for name in names:
        binaries.clear()
        CASES[name](n=64, skip=0)
        first = list(binaries)
        for n, skip in ((1, 0), (67, 3), (35, 8), (32, 16)):
            CASES[name](n=n, skip=skip)
        for binary in first:
            later = compiled_later.count(binary.name)
            print(json.dumps({"case": name, **resources(binary), "compiled_later": later}), flush=True)
