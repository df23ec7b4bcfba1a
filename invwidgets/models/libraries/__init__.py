"""Models of timm, torchvision and transformers, with their preprocessing and class names."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from invwidgets.models.checkpoints import Checkpoint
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
    weights = Checkpoint(checkpoint) if checkpoint else None
    outputs = None if weights is None else weights.head_outputs
    with PrivateGenerator():  # Building a model draws its first weights at random.
        model = loader.load(rest, outputs)
        channels = weights.input_channels(model) if weights and prefix == "timm" else None
        if channels not in (None, 3):
            model = loader.load(rest, outputs, in_chans=channels)  # type: ignore[call-arg]
    if weights is not None:
        weights.load_into(model)
    return model.eval()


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
