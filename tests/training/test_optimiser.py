import torch

from goodfast.models.recipe import Recipe
from goodfast.training.optimiser import AdamW


def test_it_gives_the_weights_of_torchs_own_class():
    rate, recipe = torch.tensor(0.01), Recipe(betas=(0.6, 0.99), weight_decay=0.1)
    ours = [torch.randn(5, 3, requires_grad=True) for _ in range(2)]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    torchs = torch.optim.AdamW(theirs, rate, recipe.betas, weight_decay=0.1, fused=True)
    optimisers = AdamW(ours, rate, recipe), torchs
    for step in range(5):
        rate.mul_(0.8)
        for weights, optimiser in zip((ours, theirs), optimisers, strict=True):
            optimiser.zero_grad()
            # The second weight has a gradient only at every other step.
            sum(weight.sin().sum() for weight in weights[: 1 + step % 2]).backward()
            optimiser.step()
    assert all(map(torch.equal, ours, theirs))
