import pytest
import torch
from torch import nn

from invwidgets.runtime.randomness import PrivateGenerator

DRAWS = {
    "factories": lambda: (
        torch.rand(2) + torch.randn(2) + torch.randint(9, (2,)) + torch.randperm(2)
    ),
    "in place": lambda: torch.empty(2).uniform_() + torch.empty(2).normal_(),
    "like": lambda: torch.rand_like(torch.ones(2)) + torch.randn_like(torch.ones(2)),
    "from a tensor": lambda: torch.bernoulli(torch.rand(9)) + torch.rand(9).multinomial(1),
    "layers": lambda: nn.Linear(2, 2).weight + nn.init.trunc_normal_(torch.empty(2)),
    "own generator": lambda: torch.rand(2, generator=torch.Generator().manual_seed(1)),
}


@pytest.mark.parametrize("draw", DRAWS)
def test_it_gives_the_global_generators_numbers_and_leaves_it_alone(draw):
    state = torch.get_rng_state()
    with PrivateGenerator():
        private = [DRAWS[draw](), DRAWS[draw]()]
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(each, DRAWS[draw]()) for each in private)


def test_code_that_sets_a_seed_gets_that_seeds_numbers():
    def seeded(seed):
        torch.manual_seed(seed)
        return torch.rand(()).item()

    with PrivateGenerator():
        private = [seeded(1), seeded(2)]
    assert private == [seeded(1), seeded(2)]
