"""The drop-in's check on its first training call."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from goodfast import GOOD
from goodfast.errors import LeakError

MASK = torch.arange(9) < torch.tensor([9, 1, 0, 5])[:, None]
CODES = torch.randint(20, (4, 9), generator=torch.Generator().manual_seed(0))


def shifted(h):
    return F.pad(h, (0, 0, 1, -1))


def attention(x, hidden):
    return (x @ x.mT / 8).masked_fill(hidden, -1e32).softmax(-1) @ x


class Net(nn.Module):
    """`to_state(net, target)` makes the states."""

    def __init__(self, to_state, **options):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(20, 8), nn.LSTM(8, 8, batch_first=True)
        self.good, self.to_state = GOOD(8, heads=2, blocks=1, training_share=0.5, **options), to_state

    def forward(self, mask=MASK):
        target = self.embedding(CODES)
        return self.good.loss(self.good(self.to_state(self, target), target, mask), CODES % 2, mask)


def honest(net, x):
    return shifted(F.dropout(net.lstm(x)[0], 0.2))


LATER = torch.ones(9, 9, dtype=torch.bool).triu(1)
LEAKS = {
    "unshifted": (lambda net, x: net.lstm(x)[0], "Shift the history"),
    "the target itself": (lambda net, x: x, "Shift the history"),
    "faint": (lambda net, x: honest(net, x) + 1e-3 * x, "Shift the history"),
    "attention with its diagonal": (lambda net, x: attention(x, LATER), "Shift the history"),
    "backwards": (lambda net, x: shifted(net.lstm(x.flip(1))[0].flip(1)), "later target"),
    "a fully masked first row": (
        lambda net, x: attention(x, ~LATER.T),
        r"state\[:, 0\] depends on the later",
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_refused_at_every_attempt_unless_the_check_is_off(leak):
    to_state, advice = LEAKS[leak]
    net = Net(to_state)
    for _ in range(2):
        with pytest.raises(LeakError, match=advice):
            net()
    assert Net(to_state, check_leaks=False)().isfinite()


def test_calls_that_cannot_check_do_not_use_up_the_check():
    net = Net(LEAKS["unshifted"][0])
    net.eval()()
    with torch.no_grad():
        net.train()()
    with pytest.raises(LeakError):
        net()


HONEST = {
    "lstm": honest,
    "attention": lambda net, x: shifted(attention(x, LATER)),
    "not connected": lambda net, x: honest(net, net.embedding(CODES)),
    "frozen": lambda net, x: honest(net, x).detach(),
    "checkpointed": lambda net, x: checkpoint(honest, net, x, use_reentrant=False),
    "reentrant": lambda net, x: checkpoint(honest, net, x, use_reentrant=True),
    "compiled": lambda net, x: torch.compile(lambda x: shifted(x.sin().cos()), backend="aot_eager")(x),
}


@pytest.mark.parametrize("mask", [MASK, MASK.flip(1)], ids=["right padding", "left padding"])
@pytest.mark.parametrize("backbone", HONEST)
def test_the_check_changes_no_gradient_and_no_random_number(backbone, mask):
    def step(check_leaks):
        torch.manual_seed(0)
        net = Net(HONEST[backbone], check_leaks=check_leaks)
        net(mask).backward()
        return [p.grad for p in net.parameters() if p.grad is not None] + [torch.get_rng_state()]

    torch.testing.assert_close(step(True), step(False), rtol=0, atol=0)


def test_only_the_first_call_pays():
    net, backward_passes = Net(honest), []
    net.lstm.register_forward_hook(lambda _, x, out: out[0].register_hook(backward_passes.append) and None)
    net()
    checked = len(backward_passes)
    net()
    assert len(backward_passes) == checked > 0


def test_it_works_inside_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        net = nn.parallel.DistributedDataParallel(Net(honest))
        for _ in range(3):  # it raises in the next step if a gradient came twice, or not at all
            net(MASK).backward()
        with pytest.raises(LeakError):
            nn.parallel.DistributedDataParallel(Net(LEAKS["unshifted"][0]))(MASK)
    finally:
        torch.distributed.destroy_process_group()
