import pytest
import torch
from torch import nn

import goodfast
from goodfast.errors import LeakError, TrainingError
from goodfast.training import causality


def backbone_with(extra):
    """An honest model, plus `extra(batch)` through a layer that starts at zero."""

    class Probed(nn.Module):
        def __init__(self, sizes):
            super().__init__()
            self.question, self.answer = nn.Embedding(sizes.questions, 8), nn.Embedding(2, 8)
            self.lstm = nn.LSTM(8, 8, batch_first=True)
            self.hidden = nn.Parameter(torch.zeros(8))

        def forward(self, batch):
            e = self.question(batch.question)
            state = e + batch.previous(self.lstm(e + self.answer(batch.correct))[0])
            return state + self.hidden * extra(batch).expand_as(batch.mask)[..., None]

    return Probed


def following(x):
    return torch.cat([x[:, 1:], torch.zeros_like(x[:, :1])], 1)


def step(batch):
    return torch.arange(batch.mask.shape[1], device=batch.mask.device)


LEAKS = [
    (lambda b: b.correct, "its own answer", 0),
    (lambda b: b.correct * (step(b) == 13), "its own answer", 13),
    (lambda b: b.keep[..., 0], "its own answer", 0),
    (lambda b: 0.02 * b.correct, "its own answer", 0),
    (lambda b: following(b.correct) * (step(b) >= 5), "later answers", 5),
    (lambda b: (b.elapsed + 2).log(), "its own or later times", 0),
    (lambda b: (b.interval + 2).log(), "its own or later times", 1),
    (lambda b: following(b.question) / 10, "later questions", 0),
    (lambda b: b.previous(b.correct).float().mean(0), "other students", 1),
    (lambda b: b.lag.new_tensor(b.mask.shape[1] / 10), "padding", 0),
    (lambda b: b.mask.sum(1, keepdim=True) / 10, "how many steps follow", 0),
    (lambda b: torch.rand_like(b.lag), "chance, even in evaluation mode", 0),
]


@pytest.mark.parametrize(("extra", "source", "first"), LEAKS)
def test_each_leak_is_named_with_its_step(extra, source, first):
    result = goodfast.check_causality(backbone_with(extra), window=20)
    assert not result
    assert [(leak.source, leak.step) for leak in result.leaks] == [(source, first)]
    assert f"step {first} depends on {source}" in str(result)


def test_what_is_known_before_the_answer_may_be_used():
    def honest(b):
        return (b.lag + 2).log() + b.previous(b.correct + (b.elapsed + 2).log() + (b.interval + 2).log())

    assert goodfast.check_causality(backbone_with(honest))


@pytest.mark.parametrize("window", [2, 20])
def test_our_own_attention_passes(window):
    assert goodfast.check_causality("akt", window=window, d_model=16)


def test_states_that_are_not_numbers_do_not_pass():
    with pytest.raises(TrainingError, match="not finite"):
        goodfast.check_causality(backbone_with(lambda b: b.lag * torch.nan), window=4)


def test_the_callers_random_numbers_are_left_alone():
    before = torch.get_rng_state()
    goodfast.check_causality(backbone_with(step), window=4)
    assert torch.equal(torch.get_rng_state(), before)


def train(backbone):
    goodfast.KnowledgeTracer(backbone, epochs=1, window=6, progress=False).fit(goodfast.simulate(10, 10))


def test_training_refuses_a_leak():
    with pytest.raises(LeakError, match="step 0 depends on its own answer"):
        train(backbone_with(lambda b: b.correct))


def test_training_checks_a_users_backbone_once_and_ours_never(monkeypatch):
    checked, check = [], causality._check
    monkeypatch.setattr(causality, "_check", lambda plan, device: checked.append(plan) or check(plan, device))
    honest = backbone_with(step)
    for backbone in (honest, honest, "qdkt"):
        train(backbone)
    assert [plan.backbone_name for plan in checked] == ["Probed"]


def test_a_leak_on_retries_alone_is_found():
    retry = backbone_with(lambda b: b.correct * (b.question == b.previous(b.question)))
    assert [leak.source for leak in goodfast.check_causality(retry, window=20).leaks] == ["its own answer"]


class OneQuestion(nn.Module):
    """Reads its own answer on one question in a hundred, whose code the made-up log does not reach."""

    def __init__(self, sizes, leaks=True):
        super().__init__()
        self.easiness, self.leaks = (
            nn.Embedding(sizes.questions, 1, _weight=torch.zeros(sizes.questions, 1)),
            leaks,
        )

    def forward(self, batch):
        return self.easiness(batch.question)[..., 0] + self.leaks * (batch.question == 77) * (
            4 * batch.correct - 2
        )


@pytest.mark.parametrize("absent", [[], ["timestamp"], ["timestamp", "elapsed_ms"]], ids=str)
def test_a_leak_that_only_the_users_log_shows_is_refused(absent):
    log = goodfast.simulate(40, 40, questions=100).drop(columns=absent)
    assert goodfast.check_causality(OneQuestion, window=8)
    tracer = goodfast.KnowledgeTracer(OneQuestion, epochs=1, window=8, progress=False)
    with pytest.raises(LeakError, match=r"On this log, the trained OneQuestion leaks.*its own answer"):
        tracer.fit(log)
    tracer.set_params(backbone_options={"leaks": False}).fit(log)
