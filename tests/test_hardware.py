import pytest
import torch

from goodfast.doctor import diagnose
from goodfast.errors import BackendError
from goodfast.hardware import choose_device


def insert_card(simulated_cuda, capability):
    simulated_cuda.properties.major, simulated_cuda.properties.minor = capability


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_auto_takes_a_card_that_torch_has_code_for(simulated_cuda, capability):
    insert_card(simulated_cuda, capability)
    assert choose_device("auto") == torch.device("cuda:0")


@pytest.mark.parametrize("capability", [(6, 0), (6, 1), (7, 0), (11, 0)])
def test_auto_leaves_any_other_card_and_says_why(simulated_cuda, capability):
    insert_card(simulated_cuda, capability)
    reason = "compute capability {}.{}, and this build of PyTorch supports 7.5, 8.0".format(*capability)
    with pytest.warns(RuntimeWarning, match=reason):
        found = diagnose()
    assert found["device"] == "cpu" and reason in found["reason"]
    with pytest.raises(BackendError, match=reason):
        choose_device("cuda")


@pytest.mark.parametrize("kernel", ["sampler", "packing"])
def test_doctor_reports_a_wrong_kernel_of_goods_own(simulated_cuda, monkeypatch, kernel):
    monkeypatch.setattr(
        "goodfast.ops.selfcheck.fault", lambda wanted: "it is wrong" * (wanted.name == kernel)
    )
    assert diagnose()["reason"] == f"a slower path replaces {kernel}"
