import os
from pathlib import Path

import pytest
import torch

from tests.kernels.support import no_verdicts, quick_interpreter  # noqa: F401
from tests.simulated_cuda.device import any_cuda, simulated_cuda  # noqa: F401

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

# The tests are small, and several of them run at once.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def device():
    """Where kernels run: a GPU if there is one, else Triton's interpreter."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, with logs/ and raw/ inside."""
    folder = os.environ.get("GOODFAST_DATA")
    if not folder:
        pytest.skip("GOODFAST_DATA is not set")
    return Path(folder)
