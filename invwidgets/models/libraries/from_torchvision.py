"""The `Library` adapter for torchvision."""

from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import models

from invwidgets.data.frame import Frame
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime.randomness import PrivateGenerator
from invwidgets.validation import one_of

# Their pretrained weights, and so all that are fine-tuned from them, need `transform_input`.
_RESCALING = ("inception_v3", "googlenet")
_COCO_LABELS = 91
_HEAD_NAMES = ("fc", "classifier", "head", "heads")


def load(name: str, outputs: int | None) -> nn.Module:
    """The model ARCHITECTURE[.WEIGHTS], pretrained; or with `outputs`, awaiting weights."""
    architecture, _, tag = name.partition(".")
    detectors = models.list_models(models.detection)
    one_of("torchvision model", architecture, [*models.list_models(models), *detectors])
    if outputs is not None and architecture in detectors:
        raise ValueError("To load a checkpoint into a detector, build it in a FILE.py:NAME.")
    options = models.get_model_weights(architecture)
    weights = options[one_of("set of weights", tag.upper() or "DEFAULT", options.__members__)]
    settings: dict[str, Any] = {"weights": weights} if outputs is None else {"num_classes": outputs}
    if outputs is not None and architecture in _RESCALING:
        settings |= {"transform_input": True, "init_weights": False}
    model = models.get_model(architecture, **settings)
    model.invwidgets_weights = weights
    return model


def preprocessing(model: Any) -> Preprocessing | None:
    """The preprocessing of a model's weights, of `weights.transforms()`, or of a Compose."""
    kind = type(model).__module__
    if kind.startswith("torchvision.transforms."):
        if hasattr(model, "resize_size"):
            return _of_preset(model, "torchvision's preprocessing")
        return _of_compose(model)
    if stated_task(model):
        return None
    source, weights = "torchvision's preprocessing", getattr(model, "invwidgets_weights", None)
    if kind.startswith("torchvision.models.segmentation."):
        weights = models.segmentation.FCN_ResNet50_Weights.DEFAULT  # They all have the same.
    elif weights is None:
        if (weights := _likely_weights(model)) is None:
            return None
        source += f" for {weights} (for other weights, pass preprocess=weights.transforms())"
    if hasattr(model, "transform_input"):
        source += f", with the model's transform_input={model.transform_input}"
    return _of_preset(weights.transforms(), source)


def has_head(model: Any) -> bool | None:
    """False if the classifier was removed. One that is there may be an embedding's projection."""
    for name in _HEAD_NAMES:
        if isinstance(head := getattr(model, name, None), nn.Module):
            last = list(head.modules())[-1]
            removed = isinstance(last, nn.Identity) or next(head.parameters(), None) is None
            return False if removed else None
    return None


def output_names(model: Any) -> OutputNames | None:
    """ImageNet's classes, on which all classifiers were trained; or COCO's for a detector."""
    weights = models.ResNet18_Weights.DEFAULT
    if stated_task(model):
        weights = getattr(model, "invwidgets_weights", None)
        if weights is None and _detected_classes(model) != _COCO_LABELS:
            return None
        weights = weights or models.detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT
    return tuple((name,) for name in weights.meta["categories"])


def stated_task(model: Any) -> str:
    """ "detection" for a detector, and otherwise nothing."""
    return "detection" * type(model).__module__.startswith("torchvision.models.detection.")


def detection_loss(model: Any, images: Tensor, targets: list[dict[str, Tensor]]) -> Tensor:
    """The library's own, for `targets` whose boxes are corners in shares of the sides."""
    sides = images.new_tensor(images.shape[:1:-1]).repeat(2)
    heads = getattr(model, "roi_heads", None)
    # Only these change what is returned. Batch norms keep their statistics.
    parts = [each for each in (model, getattr(model, "rpn", None), heads) if each is not None]
    pools = {name: getattr(heads, name, None) for name in ("mask_roi_pool", "keypoint_roi_pool")}
    pools = {name: pool for name, pool in pools.items() if pool is not None}
    try:
        for part in parts:
            part.training = True
        for name in pools:  # There are no masks or keypoints to learn from.
            setattr(heads, name, None)
        with PrivateGenerator(int(images.sum().abs()) % 2**31):  # It samples its proposals.
            losses = model(list(images), [t | {"boxes": t["boxes"] * sides} for t in targets])
    finally:
        for part in parts:
            part.training = False
        for name, pool in pools.items():
            setattr(heads, name, pool)
    return torch.stack(list(losses.values())).sum()


def _detected_classes(model: Any) -> int | None:
    if hasattr(model, "roi_heads"):
        return getattr(getattr(model.roi_heads.box_predictor, "cls_score", None), "out_features", 0)
    head = model.head.classification_head
    return getattr(head, "num_classes", None) or getattr(head, "num_columns", None)


def _resampling(step: Any) -> int:
    return Image.Resampling[getattr(step.interpolation, "value", step.interpolation).upper()]


def _of_preset(preset: Any, source: str) -> Preprocessing:
    side = preset.resize_size[0]
    crop = getattr(preset, "crop_size", [None])[0]
    frame = Frame(side, side, resample=_resampling(preset))
    mean, std = tuple(preset.mean), tuple(preset.std)
    if crop is None:  # A segmenter's only resizes the short side.
        return Preprocessing(source, frame, mean, std, keeps_aspect=True)
    return Preprocessing(source, frame.cropped_to(crop, crop), mean, std)


def _of_compose(compose: Any) -> Preprocessing | None:
    """A Compose for pictures, if it resizes, crops, makes a tensor, normalizes, and no more."""
    steps = {type(step).__name__: step for step in getattr(compose, "transforms", ())}
    if "Resize" not in steps or not any("ToTensor" in n or n == "ToImage" for n in steps):
        return None
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        size = steps["Resize"].size
        sides = [size] if isinstance(size, int) else list(size)
        resample = _resampling(steps["Resize"])
        channels = steps["Grayscale"].num_output_channels if "Grayscale" in steps else 3
        frame = Frame(sides[0], sides[-1], channels, len(sides) == 2, resample)
        if "CenterCrop" in steps:
            frame = frame.cropped_to(*steps["CenterCrop"].size)
        mean, std = (0.0,), (1.0,)
        if normalize := steps.get("Normalize"):
            mean, std = (tuple(map(float, each)) for each in (normalize.mean, normalize.std))  # type: ignore[assignment]
        keeps_aspect = not (frame.stretch or frame.crop)
        parsed = Preprocessing("the given Compose", frame, mean, std, keeps_aspect=keeps_aspect)
        is_random = any("Random" in name or "Jitter" in name for name in steps)
        return parsed if not is_random and parsed.reproduces(compose) else None
    return None


def _likely_weights(model: nn.Module) -> Any:
    """A module does not know its weights, so take the default ones of the nearest architecture.

    For a Sequential it is None, unless that is the start of one.
    """
    kinds = {type(part).__module__ for part in model.modules()}
    family = [
        n for n in models.list_models(models) if models.get_model_builder(n).__module__ in kinds
    ]
    is_whole = type(model) is not nn.Sequential
    if not family and is_whole:
        raise ValueError("This torchvision model is no classifier. Pass its preprocess= and size=.")
    defaults = {name: models.get_model_weights(name)["DEFAULT"] for name in family}
    size = sum(parameter.numel() for parameter in model.parameters())
    heads = [part for part in model.modules() if isinstance(part, nn.Linear)]
    if heads:  # As if it still had ImageNet's head.
        size += (1000 - heads[-1].out_features) * (heads[-1].in_features + 1)
    distances = {name: abs(weights.meta["num_params"] - size) for name, weights in defaults.items()}
    nearest = sorted(family, key=distances.__getitem__)
    if nearest and distances[nearest[0]] == 0:
        return defaults[nearest[0]]
    own = _kernel_shapes(model)
    for name in nearest:
        with suppress(NotImplementedError, RuntimeError), torch.device("meta"), PrivateGenerator():
            options = {"init_weights": False} if name in _RESCALING else {}
            if _kernel_shapes(models.get_model(name, **options))[: len(own)] == own:
                return defaults[name]
    return defaults[nearest[0]] if is_whole else None


def _kernel_shapes(model: nn.Module) -> list[torch.Size]:
    return [part.weight.shape for part in model.modules() if isinstance(part, nn.Conv2d)]
