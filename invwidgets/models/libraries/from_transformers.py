"""The `Library` adapter for transformers."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.image_transforms import corners_to_center_format

from invwidgets.data.frame import Frame
from invwidgets.models.preprocessing import OutputNames, Preprocessing

_PROBLEMS = {"multi_label_classification": "multilabel", "regression": "regression"}
_CURE = "Pass its image processor as preprocess=, or a name or a function together with size=."


class _ClassToken(nn.Module):
    """Takes the place of a pooler that was never trained."""

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def drop_untrained_pooler(model: Any) -> None:
    """Mend a private copy of a ViT that was loaded without a pooler, which then is random.

    Its bias still has the zeros that it starts with, and the network's own no longer do.
    """
    dense = getattr(getattr(model, "pooler", None), "dense", None)
    if isinstance(dense, nn.Linear) and not dense.bias.any():
        biases = (each for name, each in model.named_parameters() if name.endswith("bias"))
        if any(each.any() for each in biases):
            model.pooler = _ClassToken()


def load(name: str, outputs: int | None) -> nn.Module:
    """The pretrained model of a hub repository or a folder, as the class that it was saved from."""
    if outputs is not None:
        raise ValueError("Save a transformers model with save_pretrained, and name it hf:FOLDER.")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    saved_as = (getattr(transformers, each, None) for each in config.architectures or ())
    kind: Any = next(saved_as, None) or transformers.AutoModel
    model, report = kind.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    if any(key.startswith("pooler.") for key in missing):
        model.pooler = _ClassToken()
    if missing := sorted(key for key in missing if not key.startswith("pooler.")):
        raise ValueError(
            f"hf:{name} lacks {len(missing)} of the weights of a {kind.__name__}, such as "
            f"{missing[0]}, so those would be random. Load it yourself, and pass the model."
        )
    if model.main_input_name != "pixel_values" and not hasattr(model, "get_text_features"):
        raise ValueError(
            f"hf:{name} does not take images alone. Pass a function that returns its image "
            "features, such as model.get_image_features."
        )
    return model.float()  # From version 5 on, it keeps the type that was stored.


def has_head(model: Any) -> bool | None:
    """What the name of the model's class says, if that is one of the library's own."""
    kind = type(_inner(model))
    if "ForImageClassification" in kind.__name__:
        return True
    is_bare = kind.__module__.startswith("transformers.") and not re.search(
        "For[A-Z]", kind.__name__
    )
    return False if is_bare else None


def stated_task(model: Any) -> str:
    """The task that the model's class or its configuration names; empty for the usual ones."""
    if "ForSemanticSegmentation" in type(_inner(model)).__name__:
        return "segmentation"
    if type(_inner(model)).__name__.endswith("ForObjectDetection"):
        return "detection"
    return _PROBLEMS.get(model.config.problem_type or "", "") if has_head(model) else ""


def _inner(model: Any) -> Any:
    """The model itself, or the one to which peft has added weights."""
    return (
        model.get_base_model()
        if hasattr(model, "peft_config") and hasattr(model, "get_base_model")
        else model
    )


def preprocessing(model: Any) -> Preprocessing:
    """The preprocessing of a model's image processor, or of a processor that is given itself."""
    processor = getattr(model, "image_processor", model)
    if hasattr(model, "config"):
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(
                model.config.name_or_path, trust_remote_code=False
            )
        except (OSError, ValueError, ImportError) as error:
            raise ValueError(
                f"This model's image processor cannot be loaded: {error}\n{_CURE}"
            ) from error
    source = f"the preprocessing of {type(processor).__name__}"
    call = partial(_processed, processor)
    found = None
    with suppress(AttributeError, KeyError, TypeError):
        found = _parse(processor, source)
    if found is None or not found.reproduces(call):
        found = Preprocessing.calling(source, call)
    if found is None:
        raise ValueError(f"{type(processor).__name__} keeps each image's size. {_CURE}")
    if hasattr(processor, "post_process_object_detection"):
        found = replace(found, processor=_DetectorProcessor(processor))
    return replace(found, masks_start_at=int(getattr(processor, "do_reduce_labels", None) or 0))


@dataclass(frozen=True)
class _DetectorProcessor:
    processor: Any

    def prepared(self, picture: Image.Image, resizes: bool) -> Tensor:
        settings = {} if resizes else {"do_resize": False}
        found = self.processor(picture, return_tensors="pt", **settings)
        if "pixel_mask" in found and not found["pixel_mask"].all():
            return self.processor(picture, return_tensors="pt", do_pad=False, **settings)[
                "pixel_values"
            ][0]
        return found["pixel_values"][0]

    def detections(self, output: Any, size: tuple[int, int]) -> list[dict[str, Tensor]]:
        sizes = [size] * len(output["logits"])
        return self.processor.post_process_object_detection(output, threshold=0, target_sizes=sizes)


def detection_loss(model: Any, images: Tensor, targets: list[dict[str, Tensor]]) -> Tensor:
    """The library's own, for `targets` whose boxes are corners in shares of the sides."""
    labels = [
        {"class_labels": each["labels"], "boxes": corners_to_center_format(each["boxes"])}
        for each in targets
    ]
    return model(images, labels=labels).loss


def _processed(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


def output_names(model: Any) -> OutputNames | None:
    """The labels in the model's configuration; None if they are only placeholders."""
    labels = [str(label) for _, label in sorted((model.config.id2label or {}).items())]
    if all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        return None
    return tuple((*label.split(", "), label) for label in labels)


def _parse(processor: Any, source: str) -> Preprocessing:
    """What a plain processor does, so that it can be done to whole batches, and on a GPU."""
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
    return Preprocessing(source, frame, mean, std, keeps_aspect=not (stretch or crop))
