"""HD-KT (Ma et al. 2024), with detectors that look backwards only."""

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Batch
from goodfast.batching.history import History
from goodfast.models.base import Backbone, Plugin
from goodfast.nn.embeddings import Embedded
from goodfast.nn.head import MLP, Linear
from goodfast.nn.recurrent import Recurrent
from goodfast.ops import draws
from goodfast.ops.basic import dropout

FIRST_SCORE = -1.0  # the detectors' starting bias, so that training begins by keeping most answers


class HD(Plugin):
    """HD-KT: drops an answer from the history when two detectors both find it anomalous.

    Args:
        input_dropout: the dropout on the detectors' inputs.
        autoencoder_weight: the weight of the loss of the sequence detector's autoencoder.
    """

    def __init__(
        self, backbone: Backbone, *, input_dropout: float = 0.3, autoencoder_weight: float = 0.01
    ) -> None:
        super().__init__(backbone)
        d = backbone.d_model
        self.input_dropout, self.autoencoder_weight = input_dropout, autoencoder_weight
        self.recurrent = Recurrent(2 * d, 2 * d)
        self.encoder, self.decoder = MLP(2 * d, d, 2 * d, dropout=0), MLP(d, d, 2 * d, dropout=0)
        self.sequence_detector = MLP(4 * d, d, 1, dropout=0)
        self.student_detector = nn.Sequential(Linear(6 * d, d), nn.Tanh(), Linear(d, 1))
        for last in (self.sequence_detector.layers[-1], self.student_detector[-1]):
            nn.init.constant_(last.get_parameter("bias"), FIRST_SCORE)

    def gate(self, batch: Batch, embedded: Embedded) -> tuple[Tensor, Tensor | float]:
        """1 for each answer that is kept and 0 for each that is dropped, and the autoencoder's loss."""
        k = torch.cat([embedded.question, embedded.answer], 1)
        o = self.recurrent(dropout(k, self.input_dropout * self.training), batch.history).float()
        mean, log_variance = self.encoder(o).float().chunk(2, 1)
        latent = mean + draws.normal_like(mean) * (log_variance / 2).exp() if self.training else mean
        rebuilt = self.decoder(latent).float().sigmoid()

        odd_in_sequence = self._decide(self.sequence_detector(torch.cat([o, rebuilt], 1)))
        student = self._running_mean(k, batch.history)
        odd_for_student = self._decide(self.student_detector(torch.cat([student, o, k], 1)))
        keep = 1 - odd_in_sequence * odd_for_student
        if batch.share is None:
            return keep, 0.0
        error = (rebuilt - o.detach()).square().mean(1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).mean(1) / 2
        return keep, self.autoencoder_weight * ((error + divergence) * batch.share).sum()

    def _decide(self, score: Tensor) -> Tensor:
        """0 or 1. In training it is a straight-through Gumbel-softmax, which for two classes is a sigmoid."""
        score = score.float()
        if not self.training:
            return (score > 0).float()
        score = score + draws.uniform(*score.shape, device=score.device).logit(1e-6)
        soft = score.sigmoid()
        return (score > 0) + (soft - soft.detach())

    def _running_mean(self, k: Tensor, history: History) -> Tensor:
        """The mean of the student's inputs so far. It replaces the paper's id, which new students lack."""
        totals = history.to_block(k).cumsum(1)
        if history.past is not None:
            totals = totals + history.past[self][0]
        if history.kept is not None:
            history.kept[self] = (totals[:, -1:],)
        return history.from_block(totals) / (history.position[:, None] + 1)


PLUGIN = HD
