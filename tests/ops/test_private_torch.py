"""Each private function of torch that goodfast calls. A failure here means that torch has changed it."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import goodfast

X, WEIGHT, BIAS = torch.randn(5, 8), torch.randn(3, 8), torch.randn(3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_onednns_linear_map_which_ops_cpu_dense_calls():
    got = torch.ops.mkldnn._linear_pointwise(X, WEIGHT, BIAS, "none", [], "")
    assert_close(got, F.linear(X, WEIGHT, BIAS))
    with_gelu = torch.ops.mkldnn._linear_pointwise.default(X, WEIGHT, BIAS, "gelu", [], "tanh")
    assert_close(with_gelu, F.gelu(got, approximate="tanh"))


def test_the_product_with_gelu_which_ops_basic_calls():
    # On a GPU this is the tanh form. A CPU computes the exact form, which is within 0.0005 of it.
    got = torch._addmm_activation(BIAS, X, WEIGHT.T, use_gelu=True)
    assert_close(got, F.gelu(F.linear(X, WEIGHT, BIAS), approximate="tanh"), atol=1e-3, rtol=0)


def test_the_interpolation_of_many_tensors_which_averages_the_weights():
    averages = [torch.zeros(2)]
    torch._foreach_lerp_(averages, [torch.ones(2)], 0.25)
    assert averages[0].tolist() == [0.25, 0.25]


def test_the_sum_and_the_converting_copy_of_many_tensors_which_training_calls():
    totals = [torch.zeros(2)]
    torch._foreach_copy_(totals, [torch.ones(2, dtype=torch.bfloat16)])
    torch._foreach_add_(totals, [torch.ones(2)])
    assert totals[0].tolist() == [2, 2]


@pytest.mark.skipif(not torch.version.cuda, reason="torch was built without CUDA")
def test_the_allocators_functions_which_repair_a_failed_capture():
    assert callable(torch._C._cuda_endAllocateToPool) and callable(torch._C._cuda_releasePool)


def test_the_mark_that_makes_a_function_a_constant_to_the_compiler():
    assert torch.compiler.assume_constant_result(lambda: 0)._dynamo_marked_constant is True


def test_the_question_of_whether_a_cpu_has_bfloat16_which_hardware_asks():
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)


def test_every_private_function_in_use_is_tested_here():
    private = re.compile(r"\btorch(?:\.\w+)*\.(_[a-zA-Z]\w*)")
    sources = (file.read_text("utf-8") for file in Path(goodfast.__file__).parent.rglob("*.py"))
    used = {name for source in sources for name in private.findall(source)}
    assert used and used <= set(private.findall(Path(__file__).read_text("utf-8")))
