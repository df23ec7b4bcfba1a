"""Trains a model of the repository again, from its recipe."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch

from invwidgets.analysis.container import replacing
from invwidgets.analysis.disk import cache_folder
from invwidgets.checks import known_keywords
from invwidgets.data import fashion
from invwidgets.models.training import train
from invwidgets.repository.catalog import member

SOURCE = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"


@known_keywords
def repository_model(name: str, folder: str | os.PathLike[str] | None = None) -> torch.nn.Module:
    """Train the model called `name` again, which takes some seconds on one core.

    Args:
        name: One of `load_survey().names`.
        folder: Holds Fashion-MNIST's IDX files. None takes those of Debian's
            dataset-fashion-mnist, or else downloads 26 MB to the cache, once.
    """
    recipe = member(name).recipe
    place = _fetched() if folder is None else Path(folder).expanduser()
    images, labels = map(torch.from_numpy, fashion.read_split(place, "train"))
    with ExitStack() as restore, torch.inference_mode(False), torch.enable_grad():
        # The order of summation, and so the weights, depend on the number of threads.
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        model = train(recipe, images[:, None], labels.long())
    vars(model)["__name__"] = name
    return model


def _fetched() -> Path:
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
        arrived = Path(scratch) / f"{name}.gz"
        try:
            torch.hub.download_url_to_file(url, str(arrived), progress=False)
            fashion.checked_content(arrived, name)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The training images could not be fetched from {url}: {error} "
                "Get Fashion-MNIST's files another way, and pass their folder."
            ) from error
        with replacing(folder / arrived.name) as file:
            file.write(arrived.read_bytes())
