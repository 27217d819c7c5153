"""`GOOD`: the module that users drop onto their backbone."""

from numbers import Integral
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.history import History
from goodfast.errors import ArgumentError, LeakError, require_choice
from goodfast.good import schedule
from goodfast.good.denoiser import Conditioning, Denoiser, denoise
from goodfast.good.leak_check import refuse_leaky_state
from goodfast.good.padded import Packing, as_mask, check_tensor, may_read, pack_states
from goodfast.good.sampler import run_sampler
from goodfast.good.training_passes import samples_and_loss, squared_error
from goodfast.nn.head import MLP, Head, Linear
from goodfast.ops import draws
from goodfast.profiling import nvtx_range
from goodfast.run_config import BACKENDS, SAMPLERS, check_steps


class GoodOutput(NamedTuple):
    """What `GOOD` returns. Both tensors are zero on padding."""

    logits: Tensor  # [B, L]: the log-odds of a right answer
    generated: Tensor  # [B, L, d_model]
    generation_loss: Tensor  # a scalar; 0 if no target was given


class GOOD(nn.Module):
    """Generates the coming answer's embedding from a backbone's states, and predicts from both.

    Args:
        d_model: width of the generated embedding, and of `target`.
        d_state: width of `state`; `d_model` by default.
        heads, blocks, dropout: the denoiser's attention heads, blocks and dropout rate.
        generation_weight: the weight of the generation loss in `loss`. If `joint`, it is the paper's λ.
        sampling_steps: DDIM steps of a prediction. It may be changed after training.
        backend: "auto", "reference" (plain, untuned PyTorch) or "fused" (Triton, or an error).
        sampler: "auto", "kernel" (one launch) or "graph" (the C++ runner).
        token_noise: draw a noise level for each answer, not one for each student.
        temporal_conv: whether the conditioning has its causal convolution.
        as_paper: train as the paper describes, which is `joint` and `noised_head` together.
        joint: let the generation loss reach `state` and `target`, as Equation 27 is written.
        noised_head: in training, feed the head G(noised target). It learns to read the answer back.
        fixed_noise: average this many samples, from noise kept with the module. 0 starts at x = 0.
        training_share: the share of a batch's students, up to 0.5, in each of training's costly passes.
        check_leaks: on the first training call, raise `LeakError` if a state depends on its own target
            or a later one.
    """

    starts: Tensor

    def __init__(
        self,
        d_model: int = 64,
        d_state: int | None = None,
        heads: int = 4,
        blocks: int = 4,
        dropout: float = 0.1,
        generation_weight: float = 0.5,
        sampling_steps: int = 50,
        backend: str = "auto",
        sampler: str = "auto",
        *,
        token_noise: bool = False,
        temporal_conv: bool = True,
        as_paper: bool = False,
        joint: bool = False,
        noised_head: bool = False,
        fixed_noise: int = 0,
        training_share: float = 1 / 16,
        check_leaks: bool = True,
    ) -> None:
        super().__init__()
        d_state = d_model if d_state is None else d_state
        d_model, d_state = _whole_number("d_model", d_model), _whole_number("d_state", d_state)
        heads, blocks = _whole_number("heads", heads), _whole_number("blocks", blocks)
        fixed_noise = _whole_number("fixed_noise", fixed_noise, least=0)
        if not 0 < training_share <= 0.5:
            raise ArgumentError(f"training_share must be above 0 and at most 0.5, not {training_share!r}.")
        if not 0 <= dropout < 1:
            raise ArgumentError(f"dropout must be at least 0 and below 1, not {dropout!r}.")
        check_steps("sampling_steps", sampling_steps)
        require_choice("sampler", sampler, SAMPLERS)
        self.d_model, self.d_state, self.dropout = d_model, d_state, float(dropout)
        self.generation_weight, self.training_share = float(generation_weight), float(training_share)
        self.sampling_steps, self.sampler = int(sampling_steps), sampler
        self._leak_check_pending = check_leaks
        self.token_noise, self.joint, self.noised_head = (
            token_noise,
            joint or as_paper,
            noised_head or as_paper,
        )
        self.denoiser = Denoiser(d_model, d_state, heads, blocks, temporal_conv)
        self.head: nn.Module = Head(d_state + d_model, self.dropout)
        self.backend = backend
        self.register_buffer(
            "starts", torch.randn(fixed_noise, d_model) if fixed_noise else torch.zeros(1, d_model)
        )

    @property
    def backend(self) -> str:
        """One of "auto", "reference" and "fused". It may be changed at any time."""
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        require_choice("backend", name, BACKENDS)
        self._backend = name
        for layer in self.head.modules():
            if isinstance(layer, MLP | Linear):
                layer.backend = name

    def forward(self, state: Tensor, target: Tensor | None = None, mask: Tensor | None = None) -> GoodOutput:
        """Predict each answer of B padded sequences of L steps.

        Args:
            state: [B, L, d_state]. At step t it may depend on questions up to t, and on answers before t.
            target: [B, L, d_model], each step's question and answer. Only the generation loss reads it.
            mask: [B, L], true or 1 on real answers, and false or 0 on padding.

        Raises:
            LeakError: on the first training call, if a state depends on its own target or a later one.
        """
        packing, packed_state = self._pack_states(state, mask, target=target)
        if target is not None and self.training and self._leak_check_pending and may_read(state):
            self._check_for_leaks(state, target, as_mask(mask, packing.shape, state.device))
        real = packing.history.real
        packed_target = None if target is None else self._pack(packing, target)
        share = None if target is None else real / real.sum().clamp(min=1)
        out = self.forward_packed(packed_state, packing.history, packed_target, share)
        return GoodOutput(packing.unpack(out.logits), packing.unpack(out.generated), out.generation_loss)

    def loss(self, out: GoodOutput, responses: Tensor, mask: Tensor | None = None) -> Tensor:
        """Equation 27: the mean cross-entropy over real answers, plus λ times the generation loss.

        Args:
            out: the result of `forward`.
            responses: [B, L], 1 for a right answer and 0 for a wrong one.
            mask: the one that `forward` was given.
        """
        logits = out.logits.to(torch.promote_types(out.logits.dtype, torch.float32))
        check_tensor("responses", responses, tuple(logits.shape), "any", logits.device)
        mask = as_mask(mask, tuple(logits.shape), logits.device)
        answers = torch.where(mask, responses.to(logits.dtype), 0)
        total = F.binary_cross_entropy_with_logits(logits, answers, mask.to(logits.dtype), reduction="sum")
        return total / mask.sum().clamp(min=1) + self.generation_weight * out.generation_loss

    @torch.no_grad()
    def sample(
        self, state: Tensor, mask: Tensor | None = None, steps: int | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """The generated embeddings alone: [B, L, d_model], with no gradient.

        Args:
            state, mask: as in `forward`.
            steps: DDIM steps; `sampling_steps` by default.
            noise: [B, L, d_model], where sampling starts. By default it starts at the prior's mean.
        """
        steps = self.sampling_steps if steps is None else steps
        check_steps("steps", steps)
        packing, packed_state = self._pack_states(state, mask, noise=noise)
        given = self.condition(packed_state, packing.history)
        starts = self._starts(len(given.spans)) if noise is None else [self._pack(packing, noise)]
        return packing.unpack(_mean([self.sample_packed(given, x, steps) for x in starts]))

    def forward_packed(
        self,
        state: Tensor,
        history: History,
        target: Tensor | None = None,
        share: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> GoodOutput:
        """`forward` on tokens that are laid end to end, as goodfast's own backbones give them.

        Args:
            state, target: [tokens, width].
            history: which earlier tokens each one may see.
            share: [tokens], each token's weight in the generation loss.
            wanted: if given, only these tokens are sampled and returned.
        """
        pick = slice(None) if wanted is None else wanted
        has_loss = target is not None and share is not None
        if target is None or share is None:
            # Training draws the same random numbers without a target, so a target moves not even the dropout.
            target, share = self.starts.new_zeros(1).expand(len(state), self.d_model), history.real.float()
        target = (target if self.joint else target.detach()).to(self.starts.dtype)

        if self.training and self.noised_head and has_loss:
            rebuilt, loss = self._rebuild(state, history, target, share, wanted)
            samples = [rebuilt]
        elif self.training and not history.has_queries:
            generated, loss = samples_and_loss(self, state, history, target, share, wanted)
            samples = [generated]
        else:
            given = self.condition(state, history, wanted)
            starts = self._starts(len(given.spans))
            samples = [self.sample_packed(given, x, self.sampling_steps) for x in starts]
            if has_loss:
                _, loss = self._rebuild(
                    state if self.joint else state.detach(), history, target, share, wanted
                )
        logits = self._predict(state[pick], samples)
        return GoodOutput(logits, _mean(samples), loss if has_loss else state.new_zeros(()))

    def condition(self, state: Tensor, history: History, wanted: Tensor | None = None) -> Conditioning:
        """All that the denoiser takes from packed states, for the `wanted` tokens or else for all."""
        with nvtx_range("conditioning", state.device):
            given = self.denoiser.condition(state, history, self.backend)
            return given if wanted is None else given.select(wanted)

    def sample_packed(self, given: Conditioning, x: Tensor, steps: int) -> Tensor:
        """Run `steps` DDIM steps from x [queries, d_model]."""
        with nvtx_range("sampling", x.device):
            return run_sampler(self.denoiser.weights, given, x, int(steps), self.backend, self.sampler)

    def denoise(self, given: Conditioning, x: Tensor, levels: Tensor) -> Tensor:
        """G(x, t), with a gradient, for x [queries, d_model] at the noise `levels` [queries]."""
        time, rate = schedule.time_embedding(levels, self.d_model).to(x.dtype), self.dropout * self.training
        return denoise(self.denoiser.weights, given, x, time, self.backend, rate).to(x.dtype)

    def noise_levels(self, student: Tensor, students: int) -> Tensor:
        """A random level for each token, given its `student`, who is one of `students`."""
        if self.token_noise:
            return draws.integers(schedule.LEVELS, len(student), device=student.device)
        return draws.integers(schedule.LEVELS, students, device=student.device)[student]

    def _check_for_leaks(self, state: Tensor, target: Tensor, mask: Tensor) -> None:
        if not torch.is_grad_enabled():
            return
        # Cleared first, because under activation checkpointing the check itself calls `forward` again.
        self._leak_check_pending = False
        try:
            refuse_leaky_state(state, target, mask)
        except LeakError:
            self._leak_check_pending = True
            raise

    def _pack_states(
        self, state: Tensor, mask: Tensor | None, **embeddings: Tensor | None
    ) -> tuple[Packing, Tensor]:
        device = self.starts.device
        check_tensor("state", state, ("batch", "length", self.d_state), "floating-point", device)
        batch, length = state.shape[:2]
        if batch == 0 or length == 0:
            raise ArgumentError(f"state must hold at least one answer, but has shape {list(state.shape)}.")
        mask = None if mask is None else as_mask(mask, (batch, length), device)
        for name, value in {"state": state, **embeddings}.items():
            if value is None:
                continue
            if name != "state":
                check_tensor(name, value, (batch, length, self.d_model), "floating-point", device)
            if value.dtype != self.starts.dtype and not torch.is_autocast_enabled(device.type):
                raise ArgumentError(
                    f"{name} has dtype {value.dtype}, but the module has {self.starts.dtype}."
                )
        return pack_states(state, mask, self.starts.dtype, self.backend)

    def _pack(self, packing: Packing, x: Tensor) -> Tensor:
        return packing.pack(x).to(self.starts.dtype)

    def _starts(self, tokens: int) -> list[Tensor]:
        return [start.expand(tokens, -1) for start in self.starts.unbind()]

    def _predict(self, state: Tensor, samples: list[Tensor]) -> Tensor:
        with nvtx_range("head", state.device):
            return _mean([self.head(torch.cat([state, generated], 1)) for generated in samples])

    def _rebuild(
        self, state: Tensor, history: History, target: Tensor, share: Tensor, wanted: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """G(noised target) for every wanted token, and the generation loss."""
        pick = slice(None) if wanted is None else wanted
        levels = self.noise_levels(history.window[pick], len(history.first))
        noised = schedule.add_noise(target[pick], levels)
        rebuilt = self.denoise(self.condition(state, history, wanted), noised, levels)
        return rebuilt, squared_error(rebuilt, target[pick], share[pick])


def _whole_number(name: str, value: object, least: int = 1) -> int:
    """NumPy's integers become Python's, which are all that the kernels and the compiler take."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
