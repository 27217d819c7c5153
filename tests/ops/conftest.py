import pytest

from tests.kernels.support import no_self_check, no_verdicts, quick_interpreter  # noqa: F401


@pytest.fixture(autouse=True)
def isolated(no_verdicts, quick_interpreter):  # noqa: F811
    pass


@pytest.fixture
def auto_fuses(monkeypatch):
    """Lets "auto" treat the interpreter's CPU as it would a GPU."""
    for module in ("adaln", "attention", "dense", "temporal_conv"):
        monkeypatch.setattr(f"goodfast.ops.{module}.wants_kernel", lambda backend, x: backend != "reference")
