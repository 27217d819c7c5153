import pytest

from tests.kernels.support import bounds_checked, nan_buffers, no_self_check, quick_interpreter  # noqa: F401


@pytest.fixture(autouse=True)
def bare_kernels(bounds_checked, nan_buffers, no_self_check, quick_interpreter):  # noqa: F811
    pass
