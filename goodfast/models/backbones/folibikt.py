"""FoLiBiKT (Im et al. 2023)."""

from goodfast.data.sizes import Sizes
from goodfast.errors import require_choice
from goodfast.models.backbones.akt import AKT
from goodfast.nn.attention import Attention, MonotonicAttention


class FoLiBiKT(AKT):
    """FoLiBiKT: AKT with a linear bias towards recent answers.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
        version: in "pykt", every attention has both the bias and AKT's decay. In "authors", the bias
            replaces the decay in the blocks that retrieve answers, and the other blocks have no bias.
    """

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        heads: int = 8,
        blocks: int = 2,
        d_ff: int = 1024,
        dropout: float = 0.1,
        version: str = "pykt",
    ) -> None:
        require_choice("version of folibikt", version, ("pykt", "authors"))
        self.version = version
        super().__init__(
            sizes, own_head, d_model=d_model, heads=heads, blocks=blocks, d_ff=d_ff, dropout=dropout
        )

    def make_attention(self, heads: int, strict: bool) -> Attention:
        if self.version == "authors" and strict:
            return Attention(self.d_model, heads, recency=True)
        return MonotonicAttention(self.d_model, heads, recency=self.version == "pykt")


BACKBONE = FoLiBiKT
