import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from goodfast import GOOD
from goodfast.errors import ArgumentError
from goodfast.good import schedule

LENGTHS = torch.tensor([9, 1, 0, 5])
MASK = torch.arange(9) < LENGTHS[:, None]
ABLATIONS = [
    {},
    {"token_noise": True},
    {"temporal_conv": False},
    {"joint": True},
    {"noised_head": True},
    {"fixed_noise": 2},
]


def small(**options):
    return GOOD(**{"d_model": 10, "d_state": 14, "heads": 3, "blocks": 2, "sampling_steps": 3} | options)


@pytest.fixture
def inputs():
    return torch.randn(4, 9, 14), torch.randn(4, 9, 10)


def as_the_paper_writes_it(good, state, x, steps):
    """One student, with dense causal attention and DDIM through the predicted noise."""
    net, w, (length, d) = good.denoiser, good.denoiser.weights, x.shape

    def gelu(t):
        return F.gelu(t, approximate="tanh")

    c = net.project(gelu(state))
    c = c + gelu(net.conv(torch.cat([F.pad(c, (0, 0, back, 0))[:length] for back in range(3)], 1)))
    modulation = net.modulate(F.silu(c)).view(length, net.blocks, 4, d)
    k, v = net.key_value(c).view(length, 2, net.blocks, net.heads, -1).unbind(1)
    later = torch.ones(length, length, dtype=torch.bool).triu(1)
    alpha = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64), 0)
    levels = [round(999 * (1 - i / steps)) for i in range(steps)]
    for i, t in enumerate(levels):
        angles = t * 1e4 ** (-torch.arange(d // 2, dtype=torch.float64) / (d // 2))
        y = F.linear(gelu(x), w.in_weight, w.in_bias) + torch.cat([angles.sin(), angles.cos()])
        for n in range(net.blocks):
            gamma_a, beta_a, gamma_m, beta_m = modulation[:, n].unbind(1)
            q = F.linear((1 + gamma_a) * F.layer_norm(y, (d,)) + beta_a, w.query_weight[n], w.query_bias[n])
            scores = torch.einsum("ihe,jhe->hij", q.view(length, net.heads, -1), k[:, n]) / math.sqrt(
                k.shape[-1]
            )
            seen = torch.einsum("hij,jhe->ihe", scores.masked_fill(later, -math.inf).softmax(-1), v[:, n])
            y = y + F.linear(seen.flatten(1), w.mix_weight[n], w.mix_bias[n])
            inner = gelu(
                F.linear((1 + gamma_m) * F.layer_norm(y, (d,)) + beta_m, w.up_weight[n], w.up_bias[n])
            )
            y = y + F.linear(inner, w.down_weight[n], w.down_bias[n])
        clean = F.linear(gelu(y), w.out_weight, w.out_bias)
        if i + 1 < steps:
            noise = (x - alpha[t].sqrt() * clean) / (1 - alpha[t]).sqrt()
            x = alpha[levels[i + 1]].sqrt() * clean + (1 - alpha[levels[i + 1]]).sqrt() * noise
    return clean


@pytest.mark.parametrize("steps", [1, 7])
def test_sampling_is_the_papers_ddim(inputs, steps):
    good, (state, noise) = small().double(), (t.double() for t in inputs)
    got = good.sample(state, MASK, steps, noise)
    for student in (0, 1, 3):
        n = LENGTHS[student]
        want = as_the_paper_writes_it(good, state[student, :n], noise[student, :n], steps)
        torch.testing.assert_close(got[student, :n], want)
    assert not got[~MASK].any()


def test_noise_has_the_schedules_size():
    level = torch.tensor([0, 500, 999])
    noised, alpha = schedule.add_noise(torch.ones(3, 50_000), level), schedule.signal()[level].float()
    torch.testing.assert_close(noised.mean(1), alpha.sqrt(), atol=0.02, rtol=0)
    torch.testing.assert_close(noised.var(1), 1 - alpha, atol=0.02, rtol=0)


@pytest.mark.parametrize("options", ABLATIONS)
@pytest.mark.parametrize("training", [False, True])
def test_the_target_moves_no_logit(inputs, options, training):
    good, (state, target) = small(**options).train(training), inputs

    def run(target):
        torch.manual_seed(1)
        return good(state, target, MASK)

    outs = run(target), run(-target), run(None)
    leaky = training and "noised_head" in options
    assert all(torch.equal(outs[0].logits, other.logits) != leaky for other in outs[1:])
    assert outs[0].generation_loss != outs[1].generation_loss and outs[2].generation_loss == 0


@pytest.mark.parametrize("joint", [False, True])
def test_the_generation_loss_reaches_the_backbone_only_if_joint(inputs, joint):
    good, (state, target) = small(joint=joint), (t.requires_grad_() for t in inputs)
    good(state, target, MASK).generation_loss.backward()
    assert state.grad.any() == (target.grad is not None) == joint
    assert good.denoiser.project.weight.grad.any()


def test_the_papers_training_is_one_joint_pass_on_every_students_noised_target(inputs):
    good, (state, target) = small(as_paper=True, dropout=0), (t.requires_grad_() for t in inputs)
    out = good(state, target, MASK)
    torch.testing.assert_close(out.generation_loss, (out.generated - target)[MASK].square().mean())
    for result in (out.generation_loss, out.logits.sum()):
        for gradient in torch.autograd.grad(result, (state, target), retain_graph=True):
            assert torch.equal(gradient.any(2), MASK)
    good.eval()
    assert torch.equal(good(state, target, MASK).logits, good(state, -target, MASK).logits)


def test_a_state_reaches_only_its_own_and_later_logits(inputs):
    good, state = small().eval(), inputs[0]
    changed = state.clone()
    changed[0, 4] += 3
    moved = (good(state).logits - good(changed).logits).abs() > 1e-7
    assert moved[0, 4:].all() and not moved[0, :4].any() and not moved[1:].any()


def test_padding_may_lie_anywhere_and_hold_anything(inputs):
    good, state = small().eval(), inputs[0][:1, :5]
    alone = good(state).logits[0]
    for real in ([0, 1, 2, 3, 4], [4, 5, 6, 7, 8], [1, 2, 5, 6, 8]):
        padded, mask = torch.full((2, 9, 14), torch.nan), torch.zeros(2, 9, dtype=torch.bool)
        padded[1, real], mask[1, real] = state[0], True
        out = good(padded, torch.where(mask[..., None], 1.0, torch.nan).expand(2, 9, 10), mask)
        torch.testing.assert_close(out.logits[1, real], alone)
        assert good.loss(out, torch.where(mask, 1, -1), mask).isfinite()


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float32])
def test_a_mask_of_0_and_1_equals_one_of_bools(inputs, dtype):
    good, responses = small().eval(), torch.randint(2, (4, 9))
    got, want = (good(inputs[0], None, mask) for mask in (MASK.to(dtype), MASK))
    assert torch.equal(got.logits, want.logits)
    assert good.loss(got, responses, MASK.to(dtype)) == good.loss(want, responses, MASK)


def test_numpy_sizes_become_pythons(inputs):
    sizes = {"d_model": 10, "d_state": 14, "heads": 3, "blocks": 1, "sampling_steps": 2, "fixed_noise": 1}
    good = GOOD(**{name: np.int64(size) for name, size in sizes.items()}, dropout=np.float32(0.5)).eval()
    values = [value for layer in good.modules() for value in vars(layer).values()]
    assert not any(isinstance(value, np.generic) for value in values)
    torch.testing.assert_close(good.sample(inputs[0], steps=np.int32(2)), good(inputs[0]).generated)


def test_a_batch_of_padding_alone_has_no_loss(inputs):
    good, mask = small(), torch.zeros(4, 9, dtype=torch.bool)
    assert good.loss(good(*inputs, mask), torch.ones(4, 9), mask) == 0


def test_the_loss_is_equation_27(inputs):
    good, responses = small(generation_weight=2.0), torch.randint(2, (4, 9))
    out = good(*inputs, MASK)
    want = (
        F.binary_cross_entropy_with_logits(out.logits[MASK], responses[MASK].float())
        + 2 * out.generation_loss
    )
    torch.testing.assert_close(good.loss(out, responses, MASK), want)


@pytest.mark.parametrize("students", [1, 4])
def test_every_parameter_gets_a_gradient_at_every_step(inputs, students):
    good = small()
    for _ in range(4):
        good.zero_grad()
        good.loss(good(inputs[0][:students]), torch.ones(students, 9)).backward()
        assert all(p.grad is not None for p in good.parameters())


def test_it_is_an_ordinary_module(inputs):
    good, state = small(fixed_noise=2).eval(), inputs[0]
    want = good(state).logits
    reloaded = small(fixed_noise=2).eval()
    reloaded.load_state_dict(good.state_dict())
    strided = state.transpose(0, 2).contiguous().transpose(0, 2)
    for got in (copy.deepcopy(good)(state), reloaded(state), good(strided)):
        torch.testing.assert_close(got.logits, want)
    with torch.inference_mode():
        torch.testing.assert_close(good(state).logits, want)
    torch.testing.assert_close(good.double()(state.double()).logits, want.double(), atol=1e-5, rtol=0)
    torch.testing.assert_close(good.bfloat16()(state.bfloat16()).logits.float(), want, atol=0.02, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_learns_under_autocast_with_a_gradient_scaler(device, dtype):
    good, scaler = small().to(device), torch.amp.GradScaler(device.type)
    optimiser = torch.optim.AdamW(good.parameters(), 3e-3)
    state = torch.randn(8, 9, 14, device=device)
    losses = []
    for _ in range(15):
        with torch.autocast(device.type, dtype):
            out = good(state.to(dtype), state[..., :10])
            losses.append(good.loss(out, state[..., 0] > 0))
        optimiser.zero_grad()
        scaler.scale(losses[-1]).backward()
        scaler.step(optimiser)
        scaler.update()
    assert losses[-1] < 0.7 * losses[0]


def test_it_compiles_as_one_graph(inputs):
    good = small(blocks=1)
    compiled = torch.compile(good, fullgraph=True, backend="aot_eager")
    good.loss(compiled(*inputs, MASK), torch.ones(4, 9), MASK).backward()
    assert all(p.grad.isfinite().all() for p in good.parameters())
    good.eval()
    torch.testing.assert_close(compiled(inputs[0], None, MASK).logits, good(inputs[0], None, MASK).logits)


def test_the_sampling_operation_passes_opcheck():
    at, weights = torch.arange(6).int(), [w.detach() for w in small().denoiser.weights]
    tensors = [torch.randn(6, 2, 4, 10), torch.randn(6, 2, 3, 4), torch.randn(6, 2, 3, 4)]
    arguments = weights, tensors, [0 * at, at + 1, at], torch.randn(6, 10), 6, True, 2, "auto", "auto"
    assert set(torch.library.opcheck(torch.ops.goodfast.sample, arguments).values()) == {"SUCCESS"}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_runs_on_the_second_gpu(inputs):
    good = small().eval()
    want = good(inputs[0]).logits
    torch.testing.assert_close(
        good.to("cuda:1")(inputs[0].to("cuda:1")).logits.cpu(), want, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("state", torch.randn(4, 9, 10)),
        ("state", torch.randn(9, 14)),
        ("state", torch.randn(0, 9, 14)),
        ("state", torch.ones(4, 9, 14, dtype=torch.long)),
        ("state", torch.randn(4, 9, 14).double()),
        ("state", torch.randn(4, 9, 14, device="meta")),
        ("target", torch.randn(4, 8, 10)),
        ("target", [[1.0]]),
        ("mask", MASK.float().log()),
        ("mask", MASK.T),
        ("mask", MASK.to("meta")),
    ],
)
def test_a_wrong_argument_is_named(inputs, name, wrong):
    with pytest.raises(ArgumentError, match=f"^{name} "):
        small()(**{"state": inputs[0], "target": inputs[1], "mask": MASK, name: wrong})


@pytest.mark.parametrize(
    "option",
    [
        {"heads": 0},
        {"training_share": 0.6},
        {"dropout": 1},
        {"sampling_steps": 1001},
        {"backend": "fuse"},
        {"sampler": "x"},
    ],
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        small(**option)
