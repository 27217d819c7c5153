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
    for name in ("CUDAGraph", "ExternalStream", "device", "graph", "graph_pool_handle", "stream"):
        stand_in = mock.MagicMock(spec=getattr(torch.cuda, name))
        cuda.attach_mock(stand_in, name)
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "default_generators", mock.MagicMock())
    monkeypatch.setattr(capture, "DRIVER", driver.path)
    monkeypatch.setattr(capture, "_spare_streams", defaultdict(list))
    return cuda


def test_live_graphs_never_share_a_stream_and_closed_ones_hand_theirs_on(cuda):
    closed, _ = capture.Capture(cuda.step, FIRST), capture.Capture(cuda.step, FIRST)
    closed.close()
    for device in (SECOND, FIRST, FIRST):
        capture.Capture(cuda.step, device)
    streams = [call.args[0] for call in cuda.ExternalStream.call_args_list]
    assert [streams.index(stream) for stream in streams] == [0, 1, 2, 0, 4]


def test_declines_without_kernels(monkeypatch):
    monkeypatch.setattr(capture, "why_not_fused", lambda device: "Triton is absent")
    assert capture.why_not(SECOND) == "only the fused kernels can be captured, and Triton is absent"
