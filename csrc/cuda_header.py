"""Prints the folder that holds cuda.h, for the build and for the tests' fake driver."""

import sys
from pathlib import Path

# In order of preference: CUDA 12's header asks for nothing that an older driver lacks.
HOMES = ("nvidia/cuda_runtime/include", "nvidia/cu13/include", "triton/backends/nvidia/include")

if __name__ == "__main__":
    folders = (Path(root, home) for home in HOMES for root in sys.path)
    found = next((folder for folder in folders if (folder / "cuda.h").is_file()), None)
    if found is None:
        sys.exit("cuda.h was not found. Run: pip install nvidia-cuda-runtime-cu12")
    print(found)
