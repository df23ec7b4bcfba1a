"""Trains a small CNN from a recipe, drawing only on the recipe's seed."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.models.builtin import SmallCNN
from invwidgets.models.recipes import Recipe
from invwidgets.transforms.appearance import brightness


def train(recipe: Recipe, images: Tensor, labels: Tensor) -> SmallCNN:
    """Fit a CNN to uint8 `images` (n, 1, 28, 28) with Adam and a one-cycle learning rate."""
    generator = torch.Generator().manual_seed(recipe.seed)
    model = _initialized(generator)
    if recipe.epochs == 0:
        return model.eval()
    optimizer = torch.optim.Adam(model.parameters())
    steps = recipe.epochs * math.ceil(len(images) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, steps)
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(images), generator=generator).split(recipe.batch_size):
            logits = model(_augmented(images[batch] / 255, recipe, generator))
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def _initialized(generator: torch.Generator) -> SmallCNN:
    model = SmallCNN()
    weights = {name: torch.zeros(unset.shape) for name, unset in model.state_dict().items()}
    for weight in weights.values():
        if weight.ndim > 1:
            torch.nn.init.kaiming_uniform_(weight, nonlinearity="relu", generator=generator)
    return model.assign(weights)


def _augmented(images: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    def draw(bounds: tuple[float, float]) -> Tensor:
        return torch.empty(len(images)).uniform_(*bounds, generator=generator)

    if recipe.rotation != (0, 0) or recipe.scaling != (1, 1):
        images = _warped(images, draw(recipe.rotation), draw(recipe.scaling))
    return brightness(images, draw(recipe.brightness).view(-1, 1, 1, 1))


def _warped(images: Tensor, degrees: Tensor, zoom: Tensor) -> Tensor:
    """Square `images`, each turned and magnified by its own amount, as the sweeps would."""
    angle = degrees.double() * (math.pi / 180)
    cos, sin, zero = angle.cos() / zoom, angle.sin() / zoom, torch.zeros_like(angle)
    theta = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3).float()
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False).clamp_(0, 1)
