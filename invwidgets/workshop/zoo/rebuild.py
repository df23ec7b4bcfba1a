"""Trains a model of the zoo again from its recipe."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch

from invwidgets.data import fashion
from invwidgets.features.cache import cache_folder
from invwidgets.runtime.files import atomic_write
from invwidgets.validation import known_keywords
from invwidgets.workshop.zoo.catalog import zoo_entry
from invwidgets.workshop.zoo.training import train

SOURCE = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"


@known_keywords
def repository_model(name: str, folder: str | os.PathLike[str] | None = None) -> torch.nn.Module:
    """Train the model called `name` again, which takes some seconds on one core.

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
