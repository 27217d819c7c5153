"""`check_causality` on a plain function and an example batch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from goodfast import check_causality
from goodfast.errors import ArgumentError

GENERATOR = torch.Generator().manual_seed(0)
STEP = torch.arange(12)
MASK = torch.tensor([3, 12, 7, 9])[:, None] > STEP
QUESTIONS, ANSWERS = (torch.randint(n, (4, 12), generator=GENERATOR) * MASK for n in (30, 2))


class Honest(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair, self.dropout = nn.Embedding(60, 8), nn.Dropout(0.5)
        self.gru, self.norm = nn.GRU(8, 8, batch_first=True), nn.BatchNorm1d(12)

    def forward(self, questions, answers):
        history = self.gru(self.dropout(self.pair(2 * questions + answers.clamp(min=0).long())))[0]
        return self.norm(F.pad(history, (0, 0, 1, -1))) + self.pair(2 * questions), "more"


@pytest.mark.parametrize("answers", [ANSWERS, ANSWERS.float(), ANSWERS.where(MASK, -1)])
def test_an_honest_module_passes_and_is_left_as_it_was(answers):
    model = Honest()
    model.gru.eval()
    random_state, given = torch.get_rng_state(), answers.clone()
    assert check_causality(model, QUESTIONS, answers)
    assert model.training and not model.gru.training and model.norm.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random_state) and torch.equal(answers, given)


def test_dropout_inside_a_function_is_no_leak():
    assert check_causality(lambda r: F.dropout(F.pad(r.float(), (1, -1)), 0.5), ANSWERS)


@pytest.mark.parametrize(
    ("extra", "source", "step"),
    [
        (lambda q, r: r, "its own answer", 0),
        (lambda q, r: 0.01 * r * (STEP == 11), "its own answer", 11),
        (lambda q, r: F.pad(r, (-1, 1)) * (STEP == 8), "later answers", 8),
        (lambda q, r: F.pad(q, (-1, 1)) * (STEP == 5), "later inputs", 5),
        (lambda q, r: r[1:2].expand_as(r) * torch.tensor([1, 0, 0, 0])[:, None], "other students", 0),
    ],
)
def test_each_kind_of_leak_is_named_with_its_step(extra, source, step):
    model = Honest().eval()
    result = check_causality(
        lambda q, r: model(q, r)[0] + extra(q, r)[..., None], QUESTIONS, ANSWERS, mask=MASK
    )
    assert not result and [(leak.source, leak.step) for leak in result.leaks] == [(source, step)]


def test_padding_is_not_watched():
    assert check_causality(lambda r: r * ~MASK, ANSWERS, mask=MASK)
    assert not check_causality(lambda r: r * ~MASK, ANSWERS)


def test_a_mask_among_the_arguments_makes_it_ask_which_are_the_answers():
    with pytest.raises(ArgumentError, match="answers="):
        check_causality(lambda mask, r: r * mask, MASK, ANSWERS)
    assert not check_causality(lambda mask, r: r * mask, MASK, ANSWERS, answers=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Honest(),), "example batch"),
        (("dkt", ANSWERS), "example batch"),
        ((lambda q: q, QUESTIONS), "must be the answers"),
        ((lambda r: None, ANSWERS), "returned NoneType"),
        ((lambda r: r[:, 1:], ANSWERS), r"returned shape \[4, 11\]"),
    ],
)
def test_a_wrong_call_is_explained(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        check_causality(*arguments)
