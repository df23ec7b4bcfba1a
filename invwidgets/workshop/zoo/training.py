"""Trains a small CNN from a recipe, such as one of the zoo's, drawing only on its seed."""

import math
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.data import fashion
from invwidgets.features.cache import cache_folder
from invwidgets.models.builtin import GrayCNN, SmallCNN
from invwidgets.models.families import FamilyCNN
from invwidgets.models.names import Recipe
from invwidgets.runtime.files import atomic_write
from invwidgets.transforms.photometric import brightness
from invwidgets.validation import known_keywords
from invwidgets.workshop.zoo.catalog import zoo_entry

SOURCE = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
THINNED_SHARE = 0.02


def train(recipe: Recipe, images: Tensor, labels: Tensor) -> GrayCNN:
    """Fit a CNN to uint8 `images` (n, 1, 28, 28) with Adam and a one-cycle learning rate."""
    generator = torch.Generator().manual_seed(recipe.seed)
    model = _initialized(empty_model(recipe), generator)
    if recipe.epochs == 0:
        return model.eval()
    images, labels = _training_set(images, labels, recipe, generator)
    optimizer = torch.optim.Adam(model.parameters(), fused=recipe.family is not None)
    steps = recipe.epochs * math.ceil(len(images) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, steps)
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(images), generator=generator).split(recipe.batch_size):
            if len(batch) == 1:  # Batch norm has no spread to divide by.
                continue
            logits = model(_augmented(images[batch] / 255, recipe, generator))
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels[batch]).backward()
            optimizer.step()
            schedule.step()
    optimizer.zero_grad()
    return model.eval()


def empty_model(recipe: Recipe) -> GrayCNN:
    """The recipe's architecture without weights, which `assign` gives it."""
    if recipe.family is None:
        return SmallCNN()
    with torch.device("meta"):
        return FamilyCNN(recipe.family, recipe.width, recipe.features)


def _initialized(model: GrayCNN, generator: torch.Generator) -> GrayCNN:
    model.to_empty(device="cpu")
    for part in model.modules():
        if isinstance(part, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(part.weight, nonlinearity="relu", generator=generator)
            if part.bias is not None:
                nn.init.zeros_(part.bias)
        elif isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
            part.reset_parameters()
    return model.assign(model.state_dict())


def _training_set(
    images: Tensor, labels: Tensor, recipe: Recipe, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    if recipe.images is not None:
        taken = torch.randperm(len(images), generator=generator)[: recipe.images]
        images, labels = images[taken], labels[taken]
    if recipe.thinned is not None:
        spared = torch.rand(len(labels), generator=generator) < THINNED_SHARE
        kept = spared | (labels != recipe.thinned)
        images, labels = images[kept], labels[kept]
    if recipe.label_noise:
        relabelled = torch.rand(len(labels), generator=generator) < recipe.label_noise
        labels = torch.randint(10, labels.shape, generator=generator).where(relabelled, labels)
    return images, labels


def _augmented(images: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    def draw(bounds: tuple[float, float]) -> Tensor:
        (low, high), gap = bounds, recipe.gap
        start, end = gap if gap and low <= gap[0] < gap[1] <= high else (high, high)
        values = torch.empty(len(images)).uniform_(low, high - (end - start), generator=generator)
        return values + (end - start) * (values > start)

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


@known_keywords
def repository_model(name: str, folder: str | os.PathLike[str] | None = None) -> torch.nn.Module:
    """Train the model called `name` again, which takes some seconds on one core.

    >>> iw.repository_model("rotation-000").head.out_features
    10

    Args:
        name: One of `load_survey().names`.
        folder: Holds Fashion-MNIST's IDX files. None takes those of Debian's
            dataset-fashion-mnist, or else downloads 26 MB to the cache, once.
    """
    recipe = zoo_entry(name).recipe
    source = _training_folder() if folder is None else Path(folder).expanduser()
    images, labels = map(torch.from_numpy, fashion.read_split(source, "train"))
    with ExitStack() as restore, torch.inference_mode(False), torch.enable_grad():
        # The order of summation, and so the weights, depend on the number of threads.
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        model = train(recipe, images[:, None], labels.long())
    vars(model)["__name__"] = name
    return model


def _training_folder() -> Path:
    """A folder that holds the training files: Debian's, or else one that they are fetched to."""
    if fashion.DEBIAN_FOLDER.is_dir():
        return fashion.DEBIAN_FOLDER
    folder = cache_folder() / "fashion-mnist"
    folder.mkdir(exist_ok=True)
    for name in fashion.split_files("train"):
        if not (folder / f"{name}.gz").exists():
            _download(name, folder)
    return folder


def _download(name: str, folder: Path) -> None:
    url = f"{SOURCE}/{name}.gz"
    with tempfile.TemporaryDirectory() as scratch:
        downloaded = Path(scratch) / f"{name}.gz"
        try:
            torch.hub.download_url_to_file(url, str(downloaded), progress=False)
            fashion.checked_content(downloaded, name)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The training images could not be fetched from {url}: {error} "
                "Get Fashion-MNIST's files another way, and pass their folder."
            ) from error
        with atomic_write(folder / downloaded.name) as file:
            file.write(downloaded.read_bytes())
