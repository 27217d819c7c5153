"""What is particular to each neural model, against its formulas written out one step at a time."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from goodfast.batching.batch import Batch
from goodfast.batching.history import History
from goodfast.errors import ArgumentError, DataError
from goodfast.models.backbones import lpkt
from goodfast.models.backbones.dtransformer import Prototypes
from goodfast.models.backbones.saint_plus import LAG_BUCKETS, lag_bucket
from goodfast.models.backbones.sparsekt import threshold_weights, top_k_weights
from goodfast.nn.attention import MonotonicAttention
from goodfast.ops.tiled_attention import attend
from goodfast.training.step import Step
from tests.models.harness import Case, as_on_a_gpu, no_host_reads, outputs, school, untrained

LOG = school()
STEP = LOG.groupby("user_id").cumcount()


def windows(*lengths):
    return History.of_windows(torch.tensor(lengths), sum(lengths), max(lengths))


def member_and_batch(case, count=1, **settings):
    tracer, data = untrained(case, LOG, window=40, **settings)
    history, rows, _ = data.assemble_exactly(np.arange(count))
    share = torch.full((len(rows),), 1 / len(rows))
    return tracer.fitted.model.members[0], Batch(data.columns[rows], history, None, share)


def strict_weights(scores, weigh):
    """Row t's weights over the keys before it, when key j scores scores[j] for every query."""
    n = len(scores)
    return attend(
        torch.ones(n, 1, 1), scores.view(n, 1, 1), torch.eye(n)[:, None], windows(n).spans, None, weigh
    )[:, 0]


def test_top_k_keeps_the_largest_and_breaks_ties_towards_the_recent():
    scores = torch.tensor([1.0, 3.0, 1.0, 1.0, -2.0, 0.0])
    got = strict_weights(scores, lambda s, tiles: top_k_weights(s, tiles, 2))
    expected = torch.zeros(6, 6)
    for t, kept in {1: [0], 2: [0, 1], 3: [1, 2], 4: [1, 3], 5: [1, 3]}.items():
        pi = scores[:t].softmax(0)[kept]
        expected[t, kept] = pi if t <= 2 else pi.softmax(0)
    assert_close(got, expected)


def test_the_threshold_keeps_the_fewest_weights_that_reach_it():
    pi = torch.tensor([0.1, 0.6, 0.05, 0.25, 1.0])
    got = strict_weights(pi.log(), lambda s, tiles: threshold_weights(s, tiles, 0.8))
    expected = torch.zeros(5)
    expected[[1, 3]] = pi[[1, 3]].softmax(0)
    assert_close(got[4], expected)
    assert not got.triu().any()


@pytest.mark.parametrize(
    "case",
    [
        Case("folibikt", options=(("version", "mine"),)),
        Case("sparsekt", options=(("sparsity", "top"),)),
        Case("sparsekt", options=(("top_k", 0),)),
        Case("sparsekt", options=(("threshold", 1.5),)),
    ],
    ids=str,
)
def test_a_bad_option_is_refused(case):
    with pytest.raises(ArgumentError, match=case.options[0][0]):
        case.tracer().fit(LOG)


@pytest.mark.parametrize(
    ("version", "retriever", "others"),
    [("pykt", (True, True), (True, True)), ("authors", (False, True), (True, False))],
)
def test_folibikt_puts_the_decay_and_the_bias_where_its_version_says(version, retriever, others):
    backbone = member_and_batch(Case("folibikt", options=(("version", version),)))[0].backbone

    def kinds(*blocks):
        return {(isinstance(b.attention, MonotonicAttention), b.attention.slopes is not None) for b in blocks}

    assert kinds(*backbone.retrievers) == {retriever}
    assert kinds(*backbone.answers, *backbone.questions) == {others}


@pytest.mark.parametrize("name", ["diskt", "dtransformer", "sakt", "saint_plus", "sparsekt", "tbkt"])
def test_the_width_need_not_divide_into_heads(name):
    tracer, _ = untrained(Case(name, options=(("d_model", 7), ("heads", 3))), LOG)
    assert np.isfinite(tracer.predict_proba(LOG)).all()


def test_diskt_flags_answers_less_plausible_than_the_earlier_ones():
    tracer, _ = untrained(Case("diskt"), LOG)
    features, answers = (
        tracer.fitted.model.features,
        tracer.fitted.encode(tracer.read(LOG[LOG.user_id == "s1"])),
    )
    counts = features.counts.copy()
    assert 0.8 * len(LOG) < counts.sum() < len(LOG)  # not the students who are held out
    rate = counts[answers.concept_set, 1] / counts[answers.concept_set].sum(1)
    plausibility = 0.505 * np.where(answers.correct == 1, rate, 1 - rate)
    bar = pd.Series(plausibility).expanding().mean().shift(fill_value=0.2)
    flags = features.of(answers)[np.arange(len(answers)), answers.correct]
    assert 0 < flags.sum() < len(flags)
    assert flags.tolist() == (plausibility < bar - 1e-6).tolist()

    tracer.predict_proba(LOG)
    assert np.array_equal(features.counts, counts)
    features.learn(answers, np.arange(len(answers)) >= 3)
    assert features.counts.sum() == counts.sum() + len(answers) - 3


@torch.no_grad()
def test_diskt_reads_its_two_histories_through_two_masked_softmaxes():
    member, batch = member_and_batch(Case("diskt"))
    model, steps, t = member.backbone, batch.steps, 6
    embedded = model.embed(steps, batch.history)
    a = model.retrieve(embedded, embedded.answer + model.position(batch.history), batch.history).view(
        -1, 2, 8
    )
    pi = (torch.einsum("hw,jhw->hj", a[t], a[:t]) / 8**0.5).softmax(1)
    alpha = (pi * (1 - steps.features[torch.arange(t), steps.correct[:t]])).softmax(1)
    x = torch.where(steps.correct[:t, None] == 1, embedded.answer[:t], model.placeholder)
    sides = (model.after_shared(s, model.shared(s)) for s in (x, embedded.answer[:t] + model.placeholder - x))
    right, wrong = (torch.einsum("hj,jhw->hw", alpha, y.view(t, 2, 8)).flatten() for y in sides)
    mu = model.embedding.difficulty(steps.question)[t]
    expected = torch.cat([a[t].flatten() - right - wrong - mu, embedded.question[t], right - wrong])
    assert_close(member(batch).head_input[t], expected)


def test_saint_lag_buckets():
    minutes = torch.tensor([-1 / 60, 0, 0.9, 1, 5, 9.9, 10, 25, 1440, 1e6])
    assert lag_bucket(60 * minutes).tolist() == [0, 1, 1, 2, 6, 6, 7, 8, LAG_BUCKETS - 1, LAG_BUCKETS - 1]


@pytest.mark.parametrize("name", ["saint_plus", "lpkt"])
@pytest.mark.parametrize("column", ["timestamp", "elapsed_ms"])
def test_times_move_later_predictions(name, column):
    tracer, _ = untrained(Case(name), LOG)
    slower = LOG.assign(**{column: LOG[column] + 10**7 * (STEP >= 2)})
    assert abs(outputs(tracer, slower) - outputs(tracer, LOG))[STEP == 3, -1].min() > 1e-5


def test_tbkt_cuts_the_context_of_about_half_the_windows():
    history = windows(*[10] * 400)
    spans = member_and_batch(Case("tbkt"))[0].backbone._cut(history)
    seen = (spans.stop - spans.start).view(400, 10)
    assert torch.equal(seen, torch.minimum(torch.arange(10), seen[:, -1:]).int())
    assert set(seen[:, -1].tolist()) == set(range(10))
    assert 0.35 < (seen[:, -1] < 9).float().mean() < 0.55


@pytest.mark.parametrize("sharpness", [1, 10])
def test_dtransformer_prototypes_follow_the_formulas(sharpness):
    layer, n = Prototypes(3, 8, 2, 0.0), 12
    attention, (keys, values) = layer.attention, torch.randn(2, n, 8)
    keys = keys * sharpness
    q, k, v = (
        attention.split(x)
        for x in (attention.query(layer.queries), attention.key(keys), attention.value(values))
    )
    expected = [F.layer_norm(layer.queries + attention.mix.bias, (8,))]
    for t in range(1, n):
        s = torch.einsum("phw,jhw->phj", q, k[:t]) / 2
        later = torch.ones(t, t).tril(-1)
        distance = ((s.softmax(2) @ later) * (t - torch.arange(t))).sqrt().detach()
        alpha = (s * torch.exp(-attention.gamma.abs()[:, None] * distance).clamp(min=1e-5)).softmax(2)
        alpha = alpha * (1 / alpha.amax(2, keepdim=True)).clamp(max=5)
        found = torch.einsum("phj,jhw->phw", alpha, v[:t])
        expected.append(F.layer_norm(layer.queries + attention.join(found), (8,)))
    expected, got = torch.stack(expected), layer(*layer.prepare(keys, values), windows(n).spans)
    assert_close(got, expected, atol=1e-4, rtol=1e-4)
    upstream, weights = torch.randn_like(got), (layer.queries, attention.gamma, attention.key.weight)
    assert_close(*(torch.autograd.grad(z, weights, upstream) for z in (got, expected)), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_dtransformer_contrasts_each_step_with_other_windows_at_that_step():
    member, batch = member_and_batch(Case("dtransformer"), count=4, dropout=False)
    model, history = member.backbone, batch.history
    embedded = model.embed(batch.steps, history)
    member(batch)
    z = F.normalize(history.scratch[model][0].mean(1), dim=1)
    same_step = history.position[:, None] == history.position
    expected = -(z @ z.T / 0.05).masked_fill(~same_step, -torch.inf).log_softmax(1).diag()
    assert_close(model._contrast(batch, embedded), expected, atol=1e-4, rtol=1e-4)
    model.dropout = 0.3  # the second view now differs
    assert (model._contrast(batch, embedded) - expected).abs().max() > 0.1


@torch.no_grad()
def test_lpkt_follows_the_formulas():
    member, batch = member_and_batch(Case("lpkt"))
    model, steps = member.backbone, batch.steps
    state, before, expected = model.first_state, torch.zeros(16), []
    for t in range(len(steps)):
        q = torch.full((len(state), 1), 0.03)
        q[steps.concepts[t][steps.concepts[t] > 0]] = 1
        e, h = model.question.weight[steps.question[t]], (q * state).sum(0) / q.sum()
        expected.append((model.head.weight @ torch.cat([h, e]) + model.head.bias).sigmoid().mean())
        elapsed = model.elapsed.weight[lpkt.time_bucket(steps.elapsed[t])]
        interval = model.interval.weight[lpkt.time_bucket(steps.interval[t])]
        learned = model.learning(torch.cat([e, steps.correct[t] * torch.ones(16), elapsed]))
        u = model.gain_from_answers(torch.cat([before, learned, interval])) + h @ model.gain_from_state
        gain = u[:16].sigmoid() * (1 + u[16:].tanh()) / 2
        retention = state @ model.retention_from_state + gain @ model.retention_from_gain
        state, before = (
            q * gain + (retention + model.retention_from_interval(interval)).sigmoid() * state,
            learned,
        )
    assert (steps.concepts[:, 1] > 0).any()
    assert_close(member(batch).logits.sigmoid(), torch.stack(expected))


def test_lpkt_recomputes_large_states_to_the_same_gradients_in_less_memory(monkeypatch):
    log = school(students=4, answers=100, questions=400)
    log = log.assign(concept_id=log.question_id)

    def step(kept_numbers):
        monkeypatch.setattr(lpkt, "KEPT_NUMBERS", kept_numbers)
        tracer, data = untrained(Case("lpkt"), log, window=100)
        step, saved = Step(tracer.fitted.model, data, tracer.settings.recipe(), "float32"), {}

        def note(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with as_on_a_gpu(), no_host_reads(), torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
            step.of_fixed_size(torch.arange(3), 300)
        return [p.grad for p in step.model.parameters()], sum(saved.values())

    (kept, much), (recomputed, little) = step(2**40), step(0)
    assert_close(recomputed, kept)
    assert little < much / 4


def test_lpkt_refuses_thousands_of_concepts():
    log = school(students=200, answers=30, questions=5000).drop(columns="concept_id")
    with pytest.raises(DataError, match=r"this log has \d,\d{3} .* most_concepts"):
        Case("lpkt").tracer().fit(log)


@pytest.mark.parametrize("name", ["dkt", "akt", "diskt", "saint_plus", "tbkt", "dtransformer", "lpkt"])
def test_an_answer_that_hd_drops_leaves_no_trace(name, monkeypatch):
    tracer, _ = untrained(Case(name, "hd"), LOG)
    member, flipped = tracer.fitted.model.members[0], LOG.assign(correct=1 - LOG.correct)
    monkeypatch.setattr(member.plugin, "_decide", torch.ones_like)
    # DisKT's flags still weigh what is left of each dropped answer, but that is the same for all.
    assert_close(outputs(tracer, flipped), outputs(tracer, LOG), atol=1e-5, rtol=1e-5)


def test_hd_gates_are_bits_that_pass_a_gradient_to_both_detectors():
    member, batch = member_and_batch(Case("simplekt", "hd"), count=8)
    embedded = member.backbone.embed(batch.steps, batch.history)
    for training in (False, True):
        keep, loss = member.plugin.train(training).gate(batch, embedded)
        assert set(keep.flatten().tolist()) == {0.0, 1.0}
    assert loss > 0
    keep.sum().backward()
    for detector in (member.plugin.sequence_detector, member.plugin.student_detector):
        assert all(weight.grad.abs().sum() > 0 for weight in detector.parameters())
