"""`Capture`, with mocks in the place of torch.cuda."""

from collections import defaultdict
from unittest import mock

import pytest
import torch

from goodfast.good import capture
from tests.csrc.fake_driver import driver_fixture  # noqa: F401

FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")


@pytest.fixture
def cuda(driver, monkeypatch):
    cuda = mock.Mock()
    questions = "is_current_stream_capturing", "get_sync_debug_mode"
    for name in ("CUDAGraph", "ExternalStream", "device", "graph", "stream", *questions):
        stand_in = mock.MagicMock(spec=getattr(torch.cuda, name))
        cuda.attach_mock(stand_in, name)
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(capture, "DRIVER", driver.path)
    monkeypatch.setattr(capture, "_spare_streams", defaultdict(list))
    return cuda


def test_the_step_runs_inside_a_capture_on_its_own_device(cuda, driver):
    capture.Capture(cuda.step, SECOND)
    names = [call[0] for call in cuda.mock_calls]
    inside = names.index("step")
    assert names[inside - 1 : inside + 2] == ["graph().__enter__", "step", "graph().__exit__"]
    assert names.index("device().__enter__") < names.index("graph")
    cuda.device.assert_called_once_with(SECOND)
    cuda.CUDAGraph.assert_called_once_with(keep_graph=True)
    assert driver.calls("cuCtxPush") == ["cuCtxPushCurrent 1"]


def test_live_graphs_never_share_a_stream_and_closed_ones_hand_theirs_on(cuda):
    closed, _ = capture.Capture(cuda.step, FIRST), capture.Capture(cuda.step, FIRST)
    closed.close()
    for device in (SECOND, FIRST, FIRST):
        capture.Capture(cuda.step, device)
    streams = [call.args[0] for call in cuda.ExternalStream.call_args_list]
    assert [streams.index(stream) for stream in streams] == [0, 1, 2, 0, 4]


@pytest.mark.parametrize(
    ("capturing", "not_fused", "reason"),
    [
        (False, None, None),
        (True, None, "a CUDA graph is being captured"),
        (False, "Triton is absent", "only the fused kernels can be captured, and Triton is absent"),
    ],
)
def test_declines_during_a_capture_and_without_kernels(cuda, monkeypatch, capturing, not_fused, reason):
    cuda.is_current_stream_capturing.return_value = capturing
    monkeypatch.setattr(capture, "why_not_fused", lambda device: not_fused)
    assert capture.why_not(SECOND) == reason


def test_declines_where_waiting_is_an_error_as_in_a_training_steps_rehearsal(cuda):
    cuda.is_current_stream_capturing.return_value = False
    cuda.get_sync_debug_mode.return_value = 2
    assert "sync debug mode" in capture.why_not(SECOND)
