"""The `Library` adapter for transformers."""

import re
from typing import Any

import numpy as np
import transformers
from torch import nn

from invwidgets.data.frame import Frame
from invwidgets.models.preprocessing import OutputNames, Preprocessing

_HEADS = ("ForSemanticSegmentation", "ForObjectDetection")  # those of other models than classifiers
_CURE = "Pass preprocess=, as its image processor or as a function together with size=."


def load(name: str, outputs: int | None) -> nn.Module:
    """The pretrained model of a hub repository or a folder, with its head if it has one."""
    if outputs is not None:
        raise ValueError("Save a transformers model with save_pretrained, and name it hf:FOLDER.")
    config = transformers.AutoConfig.from_pretrained(name)
    for saved_as in config.architectures or ():
        if saved_as.endswith(_HEADS):
            return getattr(transformers, saved_as).from_pretrained(name)
    classifies = any("ForImageClassification" in kind for kind in config.architectures or ())
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    model = kind.from_pretrained(name)
    if model.main_input_name != "pixel_values" and not hasattr(model, "get_text_features"):
        raise ValueError(
            f"hf:{name} does not take images alone. Pass a function that returns its image "
            "features, such as model.get_image_features."
        )
    return model


def has_head(model: Any) -> bool | None:
    """What the name of the model's class says, if that is one of the library's own."""
    kind = type(model)
    if "ForImageClassification" in kind.__name__:
        return True
    is_bare = kind.__module__.startswith("transformers.") and not kind.__name__.endswith(_HEADS)
    return False if is_bare else None


def preprocessing(model: Any) -> Preprocessing:
    """The preprocessing of a model's image processor, or of a processor that is given itself."""
    processor = getattr(model, "image_processor", model)
    if hasattr(model, "config"):
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(model.config.name_or_path)
        except (OSError, ValueError, ImportError) as error:
            raise ValueError(
                f"This model's image processor cannot be loaded: {error}\n{_CURE}"
            ) from error
    try:
        parsed = _parse(processor)
    except (AttributeError, KeyError, TypeError):
        parsed = None
    if parsed is None or not parsed.reproduces(
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0]
    ):
        raise ValueError(
            f"{type(processor).__name__} does more than resize, crop and normalize. Pass "
            "preprocess= as a function, together with size=."
        )
    return parsed


def output_names(model: Any) -> OutputNames | None:
    """The labels in the model's configuration; None if they are only placeholders."""
    labels = [str(label) for _, label in sorted((model.config.id2label or {}).items())]
    if all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        return None
    return tuple((*label.split(", "), label) for label in labels)


def _parse(processor: Any) -> Preprocessing:
    size = {key: value for key, value in dict(processor.size).items() if value}
    stretch, crop = "height" in size, None
    height, width = (size["height"], size["width"]) if stretch else (size["shortest_edge"],) * 2
    if getattr(processor, "crop_pct", None) and not stretch:
        # This is ConvNeXt's rule, which ResNets share.
        stretch, crop = height >= 384, (height, width)
        height = width = height if stretch else int(height / processor.crop_pct)
    elif getattr(processor, "do_center_crop", False):
        crop = (processor.crop_size["height"], processor.crop_size["width"])
    frame = Frame(height, width, 3, stretch, int(processor.resample), crop, floor=True)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    gain = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (tuple((np.broadcast_to(values, 3) / gain).tolist()) for values in (mean, std))
    return Preprocessing(f"the preprocessing of {type(processor).__name__}", frame, mean, std)
