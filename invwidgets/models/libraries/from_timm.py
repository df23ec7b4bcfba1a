"""The `Library` adapter for timm."""

import math
from typing import Any

import timm
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import nn

from invwidgets.data.frame import Frame
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.validation import suggest


def load(name: str, outputs: int | None, **settings: Any) -> nn.Module:
    """A pretrained timm model; or with `outputs`, one with such a head that awaits weights."""
    try:
        return timm.create_model(name, pretrained=outputs is None, num_classes=outputs, **settings)
    except RuntimeError as error:
        known = timm.list_pretrained() if "." in name else timm.list_models(pretrained=False)
        raise ValueError(f"timm cannot load {name!r}: {error}. {suggest(name, known)}") from error


def preprocessing(model: Any) -> Preprocessing:
    """The evaluation preprocessing in the model's data configuration."""
    config = resolve_model_data_config(model)
    channels, *sides = config["input_size"]
    # A model built for another size or for gray images keeps the original's configuration.
    height, width = getattr(getattr(model, "patch_embed", None), "img_size", None) or sides
    first = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
    channels = first.in_channels if first and first.in_channels in (1, 3) else channels
    channels = getattr(model, "in_chans", channels)
    if config["crop_mode"] not in ("center", "squash") or channels != len(config["mean"]):
        raise ValueError(
            f"timm's preprocessing does not fit this model of {channels} channels. Pass its "
            "normalization as preprocess=, and size= if the images need resizing."
        )
    frame = Frame(
        math.floor(height / config["crop_pct"]),
        math.floor(width / config["crop_pct"]),
        channels,
        stretch=config["crop_mode"] == "squash",
        resample=Image.Resampling[config["interpolation"].upper()],
    ).cropped_to(height, width)
    return Preprocessing("timm's preprocessing", frame, tuple(config["mean"]), tuple(config["std"]))


def has_head(model: Any) -> bool | None:
    """False if the classifier was removed, or is CLIP's projection. Another may be one too."""
    classifier = model.get_classifier() if hasattr(model, "get_classifier") else None
    removed = classifier is None or isinstance(classifier, nn.Identity)
    config = model.pretrained_cfg
    is_clip = "clip" in f"{config.get('architecture')} {config.get('tag')}"
    projects = is_clip and model.num_classes == config.get("num_classes") and not _names(model)
    return False if removed or projects or not model.num_classes else None


def output_names(model: Any) -> OutputNames | None:
    """The model's own label names, or ImageNet's if it still has that head; otherwise None."""
    return None if has_head(model) is False else _names(model)


def _names(model: Any) -> OutputNames | None:
    labels = model.pretrained_cfg.get("label_names")
    if labels and len(labels) == model.num_classes:
        return tuple((str(name),) for name in labels)
    subset = infer_imagenet_subset(model)
    if subset is None or model.num_classes != model.pretrained_cfg.get("num_classes"):
        return None
    info = ImageNetInfo(subset)
    return tuple(
        (*info.label_name_to_description(synset).split(", "), synset)
        for synset in info.label_names()
    )
