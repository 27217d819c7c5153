"""What `python -m bench.gpu` runs, with the most valuable parts first."""

from typing import NamedTuple

from bench import hardware
from bench.shapes import SHAPES
from goodfast.cores import available_cores

SAMPLER_TESTS = [f"tests/good/test_{name}.py" for name in ("one_launch", "fused", "graph")] + ["tests/csrc"]
KERNEL_TESTS = ["tests/kernels", "tests/ops"]
TRAINING_TESTS = ["tests/training/test_graphed.py", "tests/nn", "tests/simulated_cuda/test_models.py"]
NO_GPU_NEEDED = "--ignore=tests/kernels/test_compile.py"  # it compiles for absent cards, which is slow
TRAINING = "bench/test_training.py"


class Part(NamedTuple):
    """One run of pytest.

    Attributes:
        seconds: its own time limit.
        selection: pytest's arguments.
        kind: a "check" runs beside the other checks. A "timing" runs alone, but is first run once beside
            the checks, untimed, to fill the compilers' caches. Any other part just runs alone.
    """

    name: str
    seconds: float
    selection: list[str]
    kind: str = "alone"


def parts() -> list[Part]:
    """Every part, in the order in which they start."""
    # Most of a test's time on a GPU goes into compiling, which several processes can share out.
    count = min(available_cores() // 5, 4)
    workers = ["-n", str(count)] if hardware.ON_GPU and count > 1 else []
    checked = [f"--ignore={path}" for path in SAMPLER_TESTS + KERNEL_TESTS + TRAINING_TESTS]
    # A CUDA graph needs the allocator that the sanitizer's part switches off.
    memory_tests = ["tests/kernels", "tests/good/test_one_launch.py", NO_GPU_NEEDED, "-k", "not captured"]

    def samplers(kind: str, narrow: bool) -> list[Part]:
        shapes = (shape for shape in SHAPES if (shape.width == 64) == narrow)
        return [Part(f"sampler-{s.id}", 180, ["bench/test_samplers.py", "-k", s.id], kind) for s in shapes]

    return [
        Part("sampler-tests", 300, [*SAMPLER_TESTS, *workers], "check"),
        Part("kernel-tests", 300, [*KERNEL_TESTS, NO_GPU_NEEDED, *workers], "check"),
        Part("training-tests", 300, [*TRAINING_TESTS, *workers], "check"),
        *samplers("timing", narrow=True),
        Part("default-model", 120, ["bench/test_main_job.py::test_default_model"]),
        Part("training-step", 240, [f"{TRAINING}::test_step", f"{TRAINING}::test_step_baseline"], "timing"),
        Part("main-job", 240, ["bench/test_main_job.py::test_main_job[tuned]"], "timing"),
        # A first visit may have no time for the rest.
        *samplers("alone", narrow=False),
        Part("main-job-reference", 240, ["bench/test_main_job.py::test_main_job[reference]"]),
        Part("training-epoch", 180, [f"{TRAINING}::test_epoch", "-k", "akt and not sakt"]),
        Part("other-tests", 500, ["tests", *checked, *workers]),
        Part("sanitizer", 500, memory_tests, "sanitized"),
    ]
