import pytest
import torch

from goodfast.ops.temporal_conv import temporal_conv
from tests.kernels.support import (
    BF16,
    F16,
    F32,
    HISTORY,
    TOLERANCE,
    assert_matches_reference,
    awkward_ranges,
    spans_of,
)


def problem(width, ranges, taps=3, dtype=F32):
    shapes = (len(ranges), width), (HISTORY, width), (width, taps * width), (width,)
    x, history, weight, bias = (torch.randn(shape) for shape in shapes)

    def operation(x, *rest, backend):
        return temporal_conv(x, *rest, spans_of(ranges, x.device), backend=backend)

    return operation, [t.to(dtype) for t in (x, history, weight / (taps * width) ** 0.5, bias)]


@pytest.mark.parametrize(
    ("width", "taps", "dtype", "skip"),
    [(5, 4, F32, 1), (20, 3, F32, 4), (60, 2, F32, 0), (100, 3, F16, 8), (64, 3, BF16, 16)],
)
def test_matches_the_reference(width, taps, dtype, skip, device):
    got = assert_matches_reference(*problem(width, awkward_ranges(0), taps, dtype), device, skip)
    assert got.dtype == dtype


def test_the_weight_gradient_adds_up_across_programs(device):
    assert_matches_reference(*problem(8, awkward_ranges(0) * 7, taps=2), device)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_autocast_gives_the_reference_dtype(dtype, device):
    operation, (x, history, *parameters) = problem(20, awkward_ranges(0))
    inputs = [x.to(dtype), history.to(dtype), *parameters]
    with torch.autocast(device.type, BF16):
        got = assert_matches_reference(operation, inputs, device, tolerance=TOLERANCE[BF16])
        assert got.dtype == operation(*(t.to(device) for t in inputs), backend="reference").dtype


def test_rows_outside_the_span_are_not_read(device):
    operation, inputs = problem(20, [(10, 10, 10), (10, 11, 11), (10, 12, 12)])
    inputs = [t.to(device) for t in inputs]
    before = operation(*inputs, backend="fused")
    inputs[1][:10] = inputs[1][12:] = torch.nan
    assert torch.equal(operation(*inputs, backend="fused"), before)
