"""GOOD on a built-in backbone (Zu, Zhao and Qin 2026)."""

import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.good.module import GOOD
from goodfast.models.base import Backbone, Plugin, Prediction
from goodfast.nn.embeddings import Embedded


class Good(Plugin):
    """GOOD: generates the coming answer's embedding by diffusion, and predicts from it and the state.

    Args:
        detach_target: let a joint generation loss reach the backbone through the state only.
        response_scale: multiplies the answer's part of the target.
        mlp_head: use the paper's MLP head even on a backbone that offers its own, as lpkt does.
            `as_paper` implies it.

    The other options are those of `GOOD`.
    """

    replaces_head = True

    def __init__(
        self,
        backbone: Backbone,
        *,
        heads: int = 4,
        blocks: int = 4,
        generation_weight: float = 0.5,
        token_noise: bool = False,
        temporal_conv: bool = True,
        as_paper: bool = False,
        joint: bool = False,
        noised_head: bool = False,
        fixed_noise: int = 0,
        training_share: float = 1 / 16,
        detach_target: bool = False,
        response_scale: float = 1.0,
        mlp_head: bool = False,
    ) -> None:
        super().__init__(backbone)
        self.detach_target, self.response_scale = detach_target, response_scale
        self.good = GOOD(
            backbone.d_model,
            backbone.d_state,
            heads,
            blocks,
            backbone.dropout,
            generation_weight,
            token_noise=token_noise,
            temporal_conv=temporal_conv,
            as_paper=as_paper,
            joint=joint,
            noised_head=noised_head,
            fixed_noise=fixed_noise,
            training_share=training_share,
        )
        if not (mlp_head or as_paper) and (
            head := backbone.head_for_plugin(backbone.d_state + backbone.d_model)
        ):
            self.good.head = head

    def predict(self, backbone: Backbone, batch: Batch, embedded: Embedded, state: Tensor) -> Prediction:
        target = None
        if batch.share is not None:
            target = embedded.question + self.response_scale * (embedded.answer - embedded.question)
            target = target.detach() if self.detach_target else target
        out = self.good.forward_packed(state, batch.history, target, batch.share, batch.wanted)
        head_input = torch.cat([state if batch.wanted is None else state[batch.wanted], out.generated], 1)
        return Prediction(out.logits, head_input, self.good.generation_weight * out.generation_loss)


PLUGIN = Good
