import pytest
import torch

from goodfast.errors import BackendError
from goodfast.ops.adaln import adaln
from tests.kernels.support import BF16

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from goodfast.kernels import adaln as kernels  # noqa: E402
from goodfast.kernels.pieces import load_rows, normalise, store_rows  # noqa: E402
from goodfast.kernels.rowwise import my_rows  # noqa: E402
from goodfast.ops.check_all import check_every_kernel  # noqa: E402

pytestmark = pytest.mark.usefixtures("auto_fuses")


@triton.jit
def forgets_beta(
    OUT, X, x_stride, GAMMA, gamma_stride, BETA, beta_stride, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    normal, _ = normalise(load_rows(X, x_stride, row, live, column, WIDTH), WIDTH)
    store_rows(
        OUT,
        WIDTH,
        row,
        live,
        column,
        WIDTH,
        normal * load_rows(GAMMA, gamma_stride, row, live, column, WIDTH),
    )


@pytest.fixture
def inputs(device):
    return [torch.randn(3, 20, device=device, requires_grad=True) for _ in range(3)]


@pytest.fixture
def launches(monkeypatch):
    """The number of rows at each launch of AdaLN's forward kernel."""
    seen, forward = [], kernels.forward
    monkeypatch.setattr(kernels, "forward", lambda x, *rest: seen.append(len(x)) or forward(x, *rest))
    return seen


def spoil(monkeypatch, launcher, place):
    """Make one entry of one result of a launcher wrong."""
    module, name = launcher.split(".")
    module = pytest.importorskip(f"goodfast.kernels.{module}")
    right = getattr(module, name)

    def wrong(*arguments):
        results = right(*arguments)
        (results if place is None else results[place]).view(-1)[-1] += 1
        return results

    monkeypatch.setattr(module, name, wrong)


def test_a_wrong_kernel_gives_the_reference_or_an_error(inputs, monkeypatch):
    monkeypatch.setattr(kernels, "adaln_fwd_kernel", forgets_beta)
    with pytest.warns(RuntimeWarning, match="adaln kernel failed its self-check.*the output"):
        assert torch.equal(adaln(*inputs), adaln(*inputs, backend="reference"))
    with pytest.raises(BackendError, match="failed its self-check"):
        adaln(*inputs, backend="fused")


def test_a_wrong_backward_pass_stops_training_but_not_inference(inputs, monkeypatch):
    spoil(monkeypatch, "adaln.backward", 1)
    with torch.no_grad():
        adaln(*inputs, backend="fused")
    with pytest.raises(BackendError, match="gradient of input 1"):
        adaln(*inputs, backend="fused")


def test_right_kernels_pass_every_check(device):
    before = torch.get_rng_state()
    found = check_every_kernel(device)
    assert found["backend"] == "fused" and found["triton"] == triton.__version__
    assert list(found["checks"].values()) == ["passed"] * 6
    assert torch.equal(before, torch.get_rng_state())


def test_every_check_can_fail(device, monkeypatch):
    monkeypatch.setattr("goodfast.ops.check_all.HEADS", 1)
    monkeypatch.setattr("goodfast.ops.check_all.WIDTH", 16)
    for launcher, place in [
        ("adaln.forward", None),
        ("temporal_conv.backward", 2),
        ("attention.backward", -1),  # the values' gradient, or the decay's
        ("dense.relu_dropout_backward", None),
        ("dense.add_norm_backward", 2),
    ]:
        spoil(monkeypatch, launcher, place)
    found = check_every_kernel(device)
    assert found["backend"] == "reference"
    assert all("failed its self-check" in verdict for verdict in found["checks"].values())


def test_a_kernel_that_cannot_run_is_tried_again_by_the_next_process(inputs, monkeypatch, no_verdicts):
    with monkeypatch.context() as broken:
        broken.setattr(kernels, "adaln_fwd_kernel", None)
        with pytest.raises(BackendError, match="cannot run"):
            adaln(*inputs, backend="fused")
    no_verdicts._verdicts.clear()
    adaln(*inputs, backend="fused")


def test_each_configuration_is_checked_once(inputs, launches):
    adaln(*inputs)
    adaln(*(x[:2] for x in inputs))
    assert launches == [70, 3, 2]
    adaln(*(x.to(BF16) for x in inputs))
    adaln(*(x[:, :16] for x in inputs))
    assert launches[3:] == [70, 3, 70, 3]


@pytest.mark.parametrize(
    "change", ["goodfast.kernels.toolchain.fingerprint", "goodfast.ops.selfcheck._source"]
)
def test_a_verdict_lasts_until_the_toolchain_or_the_source_changes(change, inputs, monkeypatch, no_verdicts):
    with monkeypatch.context() as broken:
        broken.setattr(kernels, "adaln_fwd_kernel", forgets_beta)
        with pytest.raises(BackendError):
            adaln(*inputs, backend="fused")
    no_verdicts._verdicts.clear()
    with pytest.raises(BackendError):
        adaln(*inputs, backend="fused")
    no_verdicts._verdicts.clear()
    monkeypatch.setattr(change, lambda *device: "new")
    adaln(*inputs, backend="fused")


def test_a_cache_that_cannot_be_written_is_no_error(inputs, launches, no_verdicts):
    no_verdicts._folder().write_text("a file is in the way")
    adaln(*inputs)
    assert launches == [70, 3]


def test_nothing_runs_unchecked_in_a_capture(inputs, launches, monkeypatch, no_verdicts):
    capturing = [True]
    monkeypatch.setattr(no_verdicts, "is_capturing", lambda device: capturing[0])
    with pytest.warns(RuntimeWarning, match="being captured"):
        adaln(*inputs)
    with pytest.raises(BackendError, match="once before capturing"):
        adaln(*inputs, backend="fused")
    assert launches == []
    for capturing[0] in (False, True):
        adaln(*inputs)
    assert launches == [70, 3, 3]


def test_a_check_is_blind_to_the_callers_modes_and_draws_no_random_number(inputs, device):
    states = [torch.get_rng_state, *([torch.cuda.get_rng_state] if device.type == "cuda" else [])]
    before = [state() for state in states]
    refuse = torch.autograd.graph.saved_tensors_hooks(
        lambda x: None, lambda x: pytest.fail("the hook was used")
    )
    with torch.autocast(device.type, BF16), refuse:
        adaln(*inputs, backend="fused")
    with torch.inference_mode():
        adaln(*inputs, backend="fused")
    assert all(torch.equal(state(), was) for state, was in zip(states, before, strict=True))


def crash(*arguments):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_a_crash_is_held_against_the_kernel_that_caused_it_only(simulated_cuda, monkeypatch, no_verdicts):
    simulated_cuda.run_kernels = True
    x = torch.ones(3, 20, device="cuda")
    monkeypatch.setattr(kernels, "forward", crash)
    with pytest.raises(BackendError, match="illegal memory access"):
        adaln(x, x, x, backend="fused")
    monkeypatch.setattr(torch.cuda, "synchronize", crash)  # the context is dead from now on
    with pytest.raises(RuntimeError, match="illegal memory access"):
        adaln(*[x[:, :16]] * 3, backend="fused")
    assert len(list(no_verdicts._folder().iterdir())) == 1
