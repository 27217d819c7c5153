"""How to build and call each of pyKT's models. Options have pyKT's names, and its scripts' defaults."""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError
from goodfast.models.custom.pykt.wrapper import PyktModel, recipe

Data = dict[str, Tensor]  # a batch, under pyKT's names
Inputs = dict[str, list[Tensor]]  # what each watched layer has read
ALIBI_STEPS = 1000  # pyKT's tables of attention biases hold this many


def _side_by_side(concepts: int, pair: Tensor) -> Tensor:
    """pyKT numbers a pair as concept + concepts * answer, which would change if concepts were added."""
    return 2 * (pair % concepts) + pair // concepts


def _renumber_input(concepts: int, layer: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    return _side_by_side(concepts, arguments[0])


def _renumber_pairs(table: nn.Embedding) -> None:
    table.register_forward_pre_hook(partial(_renumber_input, table.num_embeddings // 2))


def _keep_with_the_module(layer: nn.Module, name: str, value: Tensor) -> None:
    """Make a constant tensor follow its layer to another device."""
    delattr(layer, name)
    layer.register_buffer(name, value.clone(), persistent=False)


def _of_next_concept(chances: Tensor, data: Data) -> Tensor:
    return chances.gather(2, data["shft_cseqs"][..., None])[..., 0]


class DKVMN(PyktModel):
    """DKVMN (Zhang et al. 2017): a memory of keys and values."""

    source, recipe = "dkvmn.DKVMN", recipe(64)
    watched: ClassVar[tuple[str, ...]] = ("p_layer",)

    def __init__(self, sizes: Sizes, dim_s: int = 200, size_m: int = 50, dropout: float = 0.2) -> None:
        super().__init__(sizes, sizes.concept_sets, dim_s, size_m, dropout)
        _renumber_pairs(self.theirs.v_emb_layer)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chance = self.theirs(data["c"], data["r"])
        return torch.cat([inputs[name][0] for name in self.watched], -1), chance


class DeepIRT(DKVMN):
    """Deep-IRT (Yeung 2019): DKVMN, with a head that subtracts a difficulty from an ability."""

    source, watched = "deep_irt.DeepIRT", ("ability_layer", "diff_layer")


class DKTPlus(PyktModel):
    """DKT+ (Yeung and Yeung 2018): DKT, with losses that keep its predictions consistent and smooth."""

    source, watched, recipe, predicts_first_step = "dkt_plus.DKTPlus", ("out_layer",), recipe(256), False

    def __init__(
        self,
        sizes: Sizes,
        emb_size: int = 200,
        lambda_r: float = 0.01,
        lambda_w1: float = 0.003,
        lambda_w2: float = 3.0,
        dropout: float = 0.2,
    ) -> None:
        super().__init__(sizes, sizes.concept_sets, emb_size, lambda_r, lambda_w1, lambda_w2, dropout)
        _renumber_pairs(self.theirs.interaction_emb)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chances = self.theirs(data["cseqs"], data["rseqs"])
        return inputs["out_layer"][0], _of_next_concept(chances, data)

    def coming(self, concept: Tensor) -> Tensor:
        return self.theirs.out_layer.weight[concept]


class ATKT(PyktModel):
    """ATKT (Guo et al. 2021): an LSTM with attention, trained against adversarial changes to its inputs.

    This is pyKT's `atktfix`. Without `fix`, the attention sees later answers, and the leak check refuses it.
    """

    source, watched, recipe, predicts_first_step = "atkt.ATKT", ("fc",), recipe(256), False

    def __init__(
        self,
        sizes: Sizes,
        skill_dim: int = 256,
        answer_dim: int = 96,
        hidden_dim: int = 80,
        attention_dim: int = 80,
        epsilon: float = 10.0,
        beta: float = 0.2,
        dropout: float = 0.2,
        fix: bool = True,
    ) -> None:
        widths = skill_dim, answer_dim, hidden_dim, attention_dim
        super().__init__(sizes, sizes.concept_sets, *widths, epsilon, beta, dropout, fix=fix)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chances, _ = self.theirs(data["cseqs"], data["rseqs"])
        return inputs["fc"][0], _of_next_concept(chances, data)

    def coming(self, concept: Tensor) -> Tensor:
        return self.theirs.fc.weight[concept]


class KQN(PyktModel):
    """KQN (Lee and Yeung 2019): the product of a vector of knowledge and a vector for the concept."""

    source, watched, recipe, predicts_first_step = "kqn.KQN", ("drop_layer",), recipe(256), False

    def __init__(
        self,
        sizes: Sizes,
        n_hidden: int = 128,
        n_rnn_hidden: int = 128,
        n_mlp_hidden: int = 128,
        n_rnn_layers: int = 1,
        dropout: float = 0.2,
    ) -> None:
        concepts = sizes.concept_sets
        super().__init__(sizes, concepts, n_hidden, n_rnn_hidden, n_mlp_hidden, dropout, n_rnn_layers)
        pairs = _side_by_side(concepts, torch.arange(2 * concepts))
        _keep_with_the_module(self.theirs, "two_eye", self.theirs.two_eye[pairs])
        _keep_with_the_module(self.theirs, "eye", self.theirs.eye)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chance = self.theirs(data["cseqs"], data["rseqs"], data["shft_cseqs"])
        return inputs["drop_layer"][0], chance

    def coming(self, concept: Tensor) -> Tensor:
        return self.theirs.encode_skills(self.theirs.eye[concept])


def _only_the_likeliest(layer: nn.Module, arguments: tuple[Tensor], scores: Tensor) -> Tensor:
    if layer.training:
        return scores
    return torch.full_like(scores, -torch.inf).scatter(-1, scores.argmax(-1, keepdim=True), 0.0)


class IEKT(PyktModel):
    """IEKT (Long et al. 2021): learns to choose a level of cognition and of acquisition at each step.

    pyKT draws the levels at random even when it predicts. Here a prediction takes the likeliest.
    """

    source, watched, recipe, reads_concept_lists = "iekt.IEKT", ("model.predictor",), recipe(256), True

    def __init__(
        self,
        sizes: Sizes,
        emb_size: int = 64,
        lamb: float = 40.0,
        n_layer: int = 1,
        cog_levels: int = 10,
        acq_levels: int = 10,
        dropout: float = 0.0,
        gamma: float = 0.93,
    ) -> None:
        others = lamb, n_layer, cog_levels, acq_levels, dropout, gamma
        super().__init__(sizes, sizes.questions, sizes.concepts, emb_size, None, *others)
        for policy in (self.theirs.model.select_preemb, self.theirs.model.checker_emb):
            policy.register_forward_hook(_only_the_likeliest)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        *_, logits, _ = self.theirs.predict_one_step(data, return_details=True)
        return torch.stack(inputs["model.predictor"], 1), torch.stack(logits, 1).sigmoid()


class QIKT(PyktModel):
    """QIKT (Chen et al. 2023): joins predictions from the question, from its concepts, and from both."""

    source, found_in, recipe = "qikt.QIKT", "main branch", recipe(32)
    watched = "model.out_question_next", "model.out_concept_all"
    predicts_first_step, reads_concept_lists = False, True

    def __init__(
        self,
        sizes: Sizes,
        emb_size: int = 300,
        dropout: float = 0.4,
        mlp_layer_num: int = 2,
        output_mode: str = "an",
        loss_q_all_lambda: float = 0.0,
        loss_c_all_lambda: float = 0.0,
        loss_c_next_lambda: float = 0.0,
    ) -> None:
        config = {
            **{f"output_{part}_lambda": 1 for part in ("q_all", "c_all", "c_next")},
            "output_mode": output_mode,
            "loss_q_all_lambda": loss_q_all_lambda,
            "loss_c_all_lambda": loss_c_all_lambda,
            "loss_c_next_lambda": loss_c_next_lambda,
        }
        others = {"emb_type": "iekt", "mlp_layer_num": mlp_layer_num, "other_config": config}
        super().__init__(sizes, sizes.questions, sizes.concepts, emb_size, dropout, **others)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chance = self.theirs.predict_one_step(data)
        return torch.cat([inputs[name][0] for name in self.watched], -1), chance


class _WithLinearBiases(PyktModel):
    """What stableKT and extraKT share."""

    found_in, watched = "main branch", ("out",)

    def __init__(self, sizes: Sizes, d_model: int, n_blocks: int, dropout: float, **options: float) -> None:
        if sizes.window > ALIBI_STEPS:
            raise ArgumentError(f"pyKT's {type(self).__name__} takes a window of at most {ALIBI_STEPS:,}.")
        super().__init__(
            sizes, sizes.concept_sets, sizes.questions - 1, d_model, n_blocks, dropout, **options
        )
        difficulty = getattr(self.theirs, "difficult_param", None)
        for layer in self.theirs.modules():
            if "alibi" in vars(layer):
                _keep_with_the_module(layer, "alibi", layer.alibi[..., : sizes.window, : sizes.window])
            # pyKT zeroes the difficulties by their shape, and so any other weight with as many rows.
            if layer is not difficulty and hasattr(layer, "reset_parameters") and not layer.weight.any():
                layer.reset_parameters()


class StableKT(_WithLinearBiases):
    """stableKT (Li et al. 2024): attention with linear biases, half of it in hyperbolic cones."""

    source, recipe = "stablekt.stableKT", recipe(64, learning_rate=1e-4)

    def __init__(
        self,
        sizes: Sizes,
        d_model: int = 256,
        n_blocks: int = 4,
        d_ff: int = 256,
        num_attn_heads: int = 8,
        final_fc_dim: int = 256,
        final_fc_dim2: int = 256,
        r: float = 0.5,
        gamma: float = 0.7,
        dropout: float = 0.05,
    ) -> None:
        widths = {"d_ff": d_ff, "final_fc_dim": final_fc_dim, "final_fc_dim2": final_fc_dim2}
        super().__init__(
            sizes, d_model, n_blocks, dropout, num_attn_heads=num_attn_heads, r=r, gamma=gamma, **widths
        )

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chance = self.theirs(data)
        return inputs["out"][0], chance


class ExtraKT(_WithLinearBiases):
    """extraKT (Li et al. 2024): AKT's blocks, with linear biases in place of its decay."""

    source, recipe = "extrakt.extraKT", recipe(64)

    def __init__(
        self,
        sizes: Sizes,
        d_model: int = 256,
        n_blocks: int = 4,
        d_ff: int = 256,
        num_attn_heads: int = 4,
        dropout: float = 0.05,
    ) -> None:
        super().__init__(sizes, d_model, n_blocks, dropout, d_ff=d_ff, num_attn_heads=num_attn_heads)

    def call(self, data: Data, inputs: Inputs) -> tuple[Tensor, Tensor]:
        chance, _ = self.theirs(data["c"], data["r"], data["q"])
        return inputs["out"][0], chance


MODELS: dict[str, type[PyktModel]] = {
    model.source.partition(".")[0]: model
    for model in (ATKT, DeepIRT, DKTPlus, DKVMN, ExtraKT, IEKT, KQN, QIKT, StableKT)
}
