"""Predicts a simulated log again and again, with a profiler switched on only after the warm-up."""

import argparse
import time
from contextlib import nullcontext

import torch

import goodfast
from bench import hardware
from goodfast.run_config import SAMPLERS

WARM_UPS = 2  # the first compiles kernels and builds graphs; the second lets the allocator settle


def profiled(run, repeats):
    """Seconds for each of `repeats` warm calls, which lie between cudaProfilerStart and cudaProfilerStop."""
    for _ in range(WARM_UPS):
        run()
    hardware.synchronize()
    with torch.cuda.profiler.profile() if hardware.ON_GPU else nullcontext():
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        hardware.synchronize()
        return (time.perf_counter() - start) / repeats


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m bench.steady_state", description=__doc__)
    parser.add_argument("--students", type=positive, default=512 if hardware.ON_GPU else 40)
    parser.add_argument("--repeats", type=positive, default=5)
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--backbone", default="akt")
    parser.add_argument("--sampler", choices=SAMPLERS, default="auto")
    options = parser.parse_args(arguments)

    log = goodfast.simulate(students=options.students)
    tracer = goodfast.KnowledgeTracer(backbone=options.backbone, plugin="good", epochs=1).fit(log)
    tracer.set_params(sampler=options.sampler, sampling_steps=options.steps)
    seconds = profiled(lambda: tracer.predict_proba(log), options.repeats)
    print(f"{len(log):,} answers in {seconds * 1e3:,.1f} ms a pass, on {hardware.DEVICE}")


if __name__ == "__main__":
    main()
