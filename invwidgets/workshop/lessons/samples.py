"""The images, models and numbers that the workshop's notebooks work on."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.models.builtin import SmallCNN, load_builtin
from invwidgets.runtime.randomness import PrivateGenerator
from invwidgets.validation import Array

_TRAINING_IMAGES = 1000  # of the built-in ones; the others become photos
_TILE, _TRAINING_TILES = 16, 480

# F. J. Anscombe, "Graphs in Statistical Analysis", The American Statistician 27 (1973).
_X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
_QUARTET = [
    (_X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]),
    (_X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]),
    (_X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]),
    ([*[8] * 7, 19, 8, 8, 8], [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]),
]


def anscombe() -> dict[str, Array]:
    """Four sets of points, each (2, 11)."""
    return {name: np.array(pair) for name, pair in zip("ABCD", _QUARTET, strict=True)}


@torch.no_grad()
def features(model: str, count: int = 1500) -> tuple[Array, Array]:
    """A built-in CNN's features of the first images, centered and on one scale; and the labels."""
    network, (images, labels) = load_builtin(model), read_sample()
    assert isinstance(network, SmallCNN)
    network.head = torch.nn.Identity()  # type: ignore[assignment]
    values = network(torch.from_numpy(images[:count, None]) / 255).double().numpy()
    values = values[:, values.std(0) > 0]
    return (values - values.mean(0)) / np.sqrt(values.var(0).mean()), labels[:count].astype(int)


@torch.enable_grad()
def probe(features: Array, labels: Array, seed: int) -> Array:
    """The weights (classes, d) of a head trained by gradient descent, from a random start."""
    generator = torch.Generator().manual_seed(seed)
    x, y = torch.tensor(features).float(), torch.tensor(labels)
    weights = 0.1 * torch.randn(int(y.max()) + 1, x.shape[1], generator=generator)
    weights.requires_grad_()
    for _ in range(10):
        for batch in torch.randperm(len(x), generator=generator).split(50):
            loss = nn.functional.cross_entropy(x[batch] @ weights.T, y[batch])
            weights = weights - 0.05 * torch.autograd.grad(loss, weights)[0]
    return weights.detach().numpy()


def suspect_cka(x: Array, y: Array) -> float:
    """Linear CKA, with one bug planted in it."""
    x, y = x - x.mean(), y - y.mean()
    return float(np.sum((x.T @ y) ** 2) / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def save_photos(folder: str | Path) -> tuple[Tensor, Tensor]:
    """Write 2,000 built-in images as files, a folder for each class.

    A folder that holds any other file is refused. Returns the other 1,000 images to train on, with
    each label as the rank of its folder's name.
    """
    images, labels = read_sample()
    names = np.array([name.replace("/", " or ") for name in CLASS_NAMES])
    paths = {
        Path(folder) / names[labels[index]] / f"{index}.png": images[index]
        for index in range(_TRAINING_IMAGES, len(images))
    }
    for path in Path(folder).rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path not in paths and not is_hidden and (path.is_file() or path.is_symlink()):
            raise FileExistsError(
                f"{folder} holds files of your own, such as {path.name}, so nothing was written "
                "there. Name a new folder."
            )
    for path, image in paths.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    ranks = np.argsort(np.argsort(names))[labels[:_TRAINING_IMAGES]]
    return torch.from_numpy(images[:_TRAINING_IMAGES, None]) / 255, torch.from_numpy(ranks)


def stand_ins() -> tuple[nn.Module, Path]:
    """A small network, and a folder of 2,000 other images than it was trained on.

    The folder is a temporary one, which is removed when Python ends.

    >>> model, photos = lessons.stand_ins()
    >>> iw.preview(model, photos).problems
    []
    """
    photos = _temporary_folder()
    images, labels = save_photos(photos)
    with PrivateGenerator(seed=0):
        model = nn.Sequential(
            *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU()),
            nn.Linear(64, 10),
        )
    return _trained(model, images, labels, learning_rate=0.002), photos


def color_sample() -> tuple[nn.Module, tuple[Array, Array]]:
    """A small network that tells which of two photos a tile is from, and 1,600 tiles to test it on.

    The tiles are (n, 16, 16, 3), and their labels are 0 for the temple and 1 for the flower. The
    network was trained on other tiles. The photos ship with scikit-learn, under CC BY 2.0: they
    are by the Flickr users danielbuechele and vultilion.
    """
    from sklearn.datasets import load_sample_images

    photos = [_tiles(photo) for photo in load_sample_images().images]
    tiles, labels = np.concatenate(photos), np.repeat([0, 1], [*map(len, photos)])
    training, test = np.split(np.random.default_rng(0).permutation(len(tiles)), [_TRAINING_TILES])
    with PrivateGenerator(seed=0):
        model = nn.Sequential(
            *(nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
        )
    images = torch.from_numpy(tiles[training]).permute(0, 3, 1, 2) / 255
    model = _trained(model, images, torch.from_numpy(labels[training]), learning_rate=0.03)
    return model, (tiles[test], labels[test])


def _tiles(photo: Array) -> Array:
    """A photo (height, width, 3), cut into squares that do not overlap."""
    rows, columns = photo.shape[0] // _TILE, photo.shape[1] // _TILE
    grid = photo[: rows * _TILE, : columns * _TILE].reshape(rows, _TILE, columns, _TILE, 3)
    return grid.swapaxes(1, 2).reshape(-1, _TILE, _TILE, 3)


@torch.enable_grad()
def _trained(
    model: nn.Sequential, images: Tensor, labels: Tensor, learning_rate: float
) -> nn.Sequential:
    generator = torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    for _ in range(20):
        for batch in torch.randperm(len(images), generator=generator).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


@cache
def _temporary_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="invwidgets-photos-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
