"""Models of timm, torchvision and transformers, with their preprocessing and class names."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from invwidgets.models.names import LIBRARIES, library_of
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime.randomness import PrivateGenerator


class Library(Protocol):
    """What each module of this package offers."""

    def load(self, name: str, outputs: int | None) -> nn.Module:
        """The pretrained model; or with `outputs`, one with such a head that awaits weights."""

    def preprocessing(self, model: Any) -> Preprocessing | None:
        """The library's preprocessing for evaluation; None if the model does its own."""

    def has_head(self, model: Any) -> bool | None:
        """Whether the model ends in a classifier's head; None if that cannot be told."""

    def output_names(self, model: Any) -> OutputNames | None:
        """The classes of the head, if they are known."""


def library(package: str) -> Library:
    """The adapter for `package`, which is an optional dependency."""
    try:
        return import_module(f"{__name__}.from_{package}")
    except ModuleNotFoundError as error:
        raise ValueError(
            f"This model needs {package}, but {error.name} is not installed. "
            f"Run: pip install {package}"
        ) from error
    except RuntimeError as error:
        raise ValueError(
            f"{package} failed to import: {error}. Usually torchvision was built for another "
            "torch. Install the two together, from one source."
        ) from error


def load_named(name: str, checkpoint: Path | None = None) -> nn.Module:
    """The model called "library:name", with its pretrained weights or those of `checkpoint`."""
    prefix, _, rest = name.partition(":")
    loader = library(LIBRARIES[prefix])
    weights = read_checkpoint(checkpoint) if checkpoint else None
    outputs = None if weights is None else _head_outputs(weights)
    with PrivateGenerator():  # Building a model draws its first weights at random.
        model = loader.load(rest, outputs)
    if weights is not None:
        load_weights(model, weights)
    return model.eval()


def load_whole(name: str) -> nn.Module:
    """As `load_named`, but a segmenter or a detector of transformers keeps its head."""
    prefix, _, rest = name.partition(":")
    if LIBRARIES[prefix] != "transformers":
        return load_named(name)
    with PrivateGenerator():
        return library("transformers").load_whole(rest)  # type: ignore[attr-defined]


def _head_outputs(weights: dict[str, Tensor]) -> int:
    """How many classes the head in a state dict has, since a fine-tuned one has its own number."""
    matrices = {key: value for key, value in weights.items() if value.ndim == 2}
    # Some formats sort their keys, so a head's name counts for more than its position.
    named = [key for key in matrices if key.startswith(("fc.", "head", "classifier"))]
    candidates = named or list(matrices)
    return len(matrices[candidates[-1]]) if candidates else 0


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """A state dict, also from inside a training checkpoint. No code in the file is run."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # The unpickler has many ways to refuse.
        raise ValueError(
            f"{path} is not a file of weights. Save one with torch.save(model.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if not isinstance(content, dict) or not all(isinstance(v, Tensor) for v in content.values()):
        raise ValueError(f"{path} holds no state dict. Save model.state_dict() by itself.")
    for prefix in ("module.", "_orig_mod."):
        if all(key.startswith(prefix) for key in content):
            content = {key.removeprefix(prefix): value for key, value in content.items()}
    return content


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Load a state dict into `model`, which must not be the user's own object."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"The checkpoint does not fit the model: {str(error)[:500]}\n"
            "Name the architecture that it was trained with."
        ) from None


def preprocessing_of_module(model: nn.Module) -> Preprocessing | None:
    """The preprocessing of a library's model, also of one that was cut short in a Sequential."""
    first = model
    while type(first) is nn.Sequential and len(first):
        first = first[0]
    package = library_of(first)
    if first is model:
        return library(package).preprocessing(model) if package else None
    if package in ("timm", "transformers"):
        with suppress(ValueError):  # A note then says that the model gets plain images.
            return library(package).preprocessing(first)
    # Anything else before the first convolution might normalize the images already.
    starts_plainly = package == "torchvision" or isinstance(first, nn.Conv2d | nn.Sequential)
    if starts_plainly and "torchvision" in map(library_of, model.modules()):
        return library("torchvision").preprocessing(model)
    return None


def preprocessing_of_processor(preprocess: object) -> Preprocessing | None:
    """Read a transformers image processor, or a torchvision recipe; None for any other function."""
    module = type(preprocess).__module__
    if module.startswith("transformers."):
        return library("transformers").preprocessing(preprocess)
    if module.startswith("torchvision.transforms."):
        return library("torchvision").preprocessing(preprocess)
    return None
