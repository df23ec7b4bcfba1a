"""Trains and labels the models. Each is kept as it ends, so a stopped run goes on from there."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import torch
from tqdm import tqdm

from invwidgets.data import fashion
from invwidgets.models.builtin import GrayCNN
from invwidgets.runtime.files import atomic_write
from invwidgets.validation import Array
from invwidgets.workshop.zoo.catalog import ZooEntry, tested_sweep, zoo_entries
from invwidgets.workshop.zoo.training import empty_model, train
from scripts.repository.labels import Label, accuracies
from scripts.train_builtin import sampled

WORK = Path(__file__).parents[2] / "build" / "repository"
LABEL_STEPS = 13


@cache
def images_for(use: str) -> tuple[Array, Array]:
    """Images (n, 28, 28) and labels to "train" on or to "label" with."""
    if use == "train":
        return fashion.read_split(fashion.DEBIAN_FOLDER, "train")
    images, labels = fashion.read_split(fashion.DEBIAN_FOLDER, "t10k")
    unseen = ~sampled(labels)
    return images[unseen], labels[unseen]


def train_all() -> None:
    """Train the models that have no file yet, one on each core."""
    (WORK / "models").mkdir(parents=True, exist_ok=True)
    missing = [each for each in zoo_entries().values() if not is_trained(each)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(tqdm(pool.map(_train, missing), total=len(missing)))


def is_trained(entry: ZooEntry) -> bool:
    """Whether the model's weights have been saved."""
    return _file(entry).exists()


def trained(entry: ZooEntry) -> GrayCNN:
    """The trained model, loaded from its file."""
    return empty_model(entry.recipe).assign(torch.load(_file(entry))["weights"]).eval()


def label(entry: ZooEntry, thirds: int = 3) -> Label:
    """The model's computed label over the tested range, or some `thirds` of it."""
    margin = (3 - thirds) * (LABEL_STEPS - 1) // 6
    return Label.of(torch.load(_file(entry))["curve"].numpy()[margin : LABEL_STEPS - margin])


def _file(entry: ZooEntry) -> Path:
    return WORK / "models" / f"{entry.name}.pt"


def _train(entry: ZooEntry) -> None:
    torch.set_num_threads(1)  # The order of summation, and so the weights, depend on it.
    images, labels = map(torch.from_numpy, images_for("train"))
    model = train(entry.recipe, images[:, None], labels.long())
    sweep = tested_sweep(entry.transform, steps=LABEL_STEPS)
    curve = accuracies(model, *images_for("label"), sweep)
    with atomic_write(_file(entry)) as file:
        torch.save({"weights": model.state_dict(), "curve": torch.from_numpy(curve)}, file)
