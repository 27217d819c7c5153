"""The training step of `akt`, with or without GOOD, in everyday PyTorch on full [students, length] blocks."""

from copy import deepcopy

import torch
import torch.nn.functional as F

from bench import padded
from goodfast.good import schedule
from goodfast.good.training_passes import ROLLOUT_STEPS, costly_share
from goodfast.hardware import training_precision
from goodfast.training.step import CLIP_NORM


def mlp(module, x):
    *inner, last = module.layers
    for layer in inner:
        x = F.dropout(F.linear(x, layer.weight, layer.bias).relu(), module.dropout, module.training)
    return F.linear(x, last.weight, last.bias)


def add_norm(norm, x, branch):
    return F.layer_norm(
        x + F.dropout(branch, norm.dropout, norm.training), x.shape[-1:], norm.weight, norm.bias
    )


def block(module, x, values=None):
    layer = module.attention
    k, v = (
        F.linear(source, linear.weight, linear.bias).unflatten(2, (layer.heads, -1))
        for linear, source in ((layer.key, x), (layer.value, x if values is None else values))
    )
    if values is None:
        found = padded.monotonic_attention(k, k, v, layer.decay())
    else:  # strict: each query meets the keys one step behind it, and the first meets none
        found = padded.monotonic_attention(k[:, 1:], k[:, :-1], v[:, :-1], layer.decay(), gap=1)
        found = F.pad(found, (0, 0, 0, 0, 1, 0))
    x = add_norm(module.after_attention, x, F.linear(found.flatten(2), layer.mix.weight, layer.mix.bias))
    if module.feed_forward is None:
        return x
    return add_norm(module.after_feed_forward, x, mlp(module.feed_forward, x))


def akt(backbone, question, concept, correct):
    """The state, the answers' embeddings and the penalty."""
    tables = backbone.embedding
    mu = F.embedding(question, tables.difficulty.weight)
    e = F.embedding(concept, tables.concept.weight) + mu * F.embedding(concept, tables.variation.weight)
    right = correct[..., None] == 1
    g, f = (
        torch.where(right, t.weight[1], t.weight[0]) for t in (tables.response, tables.response_variation)
    )
    x = y = e + g + mu * f
    for layer in backbone.answers:
        y = block(layer, y)
    h = e
    for questions, retriever in zip(backbone.questions, backbone.retrievers, strict=True):
        h = block(retriever, block(questions, h), y)
    return torch.cat([h, e], 2), x, 1e-5 * mu.square().sum()


def good_losses(good, state, target, rows, top, levels):
    """GOOD's logits and generation loss, with goodfast's shares of the students in each costly pass."""
    model, students = good.denoiser, len(state)
    few = round(students * costly_share(good.training_share, students))
    with torch.no_grad():
        stepped = padded.sample_padded(model, state[few:-few], [top])
        rolled = padded.sample_padded(model, state[-few:], rows)

    # One pass with a gradient takes the first students' single step, and rebuilds the next ones' targets.
    clean, level = target[few : 2 * few], torch.randint(schedule.LEVELS, (few, 1), device=state.device)
    signal, time = levels[level].split([1, good.d_model], 2)
    noised = signal.sqrt() * clean + (1 - signal).sqrt() * torch.randn_like(clean)
    blocks = padded.condition(model, torch.cat([state[:few], state[few : 2 * few].detach()]))
    x, time = torch.cat([torch.zeros_like(noised), noised]), torch.cat([top[:-2].expand_as(time), time])
    with_gradient, rebuilt = padded.denoise(model.weights, blocks, x, time, good.dropout).chunk(2)
    logits = mlp(good.head, torch.cat([state, torch.cat([with_gradient, stepped, rolled])], 2))
    return logits, good.generation_weight * (rebuilt - clean).square().mean()


class PaddedStep:
    """A copy of a model's weights, with the same optimiser, clipping and average as goodfast's step."""

    def __init__(self, model, recipe, question, concept, correct):
        self.member, self.recipe, self.codes = (
            deepcopy(model.members[0]),
            recipe,
            (question, concept, correct),
        )
        self.weights = list(self.member.parameters())
        self.averages = [weight.detach().clone() for weight in self.weights]
        self.optimiser = torch.optim.AdamW(
            self.weights,
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=question.is_cuda,
        )
        width, device = self.member.backbone.d_model, question.device
        rows = [row.clone() for row in schedule.ddim_table(ROLLOUT_STEPS, width, device)]
        times = schedule.time_embedding(torch.arange(schedule.LEVELS, device=device), width)
        levels = torch.cat([schedule.signal(device)[:, None], times], 1).float()
        self.tables = rows, schedule.ddim_table(1, width, device)[0], levels

    def loss(self):
        state, target, penalty = akt(self.member.backbone, *self.codes)
        if self.member.plugin.replaces_head:
            logits, generation = good_losses(self.member.plugin.good, state, target.detach(), *self.tables)
        else:
            logits, generation = mlp(self.member.backbone.head, state), 0
        correct = self.codes[2].float()
        return F.binary_cross_entropy_with_logits(logits[..., 0].float(), correct) + penalty + generation

    def __call__(self, loss):
        """One step on `loss`, which is `self.loss` or its compiled form."""
        self.optimiser.zero_grad()
        with training_precision(self.codes[0].device, "bfloat16"):
            value = loss()
        value.backward()
        with torch.no_grad():
            torch.nn.utils.clip_grad_norm_(self.weights, CLIP_NORM, foreach=True)
            self.optimiser.step()
            torch._foreach_lerp_(self.averages, self.weights, 1 - self.recipe.averaging)
        return value.detach()
