"""The `Library` adapter for torchvision."""

from typing import Any

from PIL import Image
from torch import nn
from torchvision import models

from invwidgets.data.frame import Frame
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.validation import one_of


def load(name: str, outputs: int | None) -> nn.Module:
    """The model ARCHITECTURE[.WEIGHTS], pretrained; or with `outputs`, awaiting weights."""
    architecture, _, tag = name.partition(".")
    one_of("torchvision model", architecture, models.list_models(models))
    options = models.get_model_weights(architecture)
    weights = options[one_of("set of weights", tag.upper() or "DEFAULT", options.__members__)]
    settings = {"weights": weights} if outputs is None else {"num_classes": outputs}
    model = models.get_model(architecture, **settings)
    model.invwidgets_weights = weights
    return model


def preprocessing(model: Any) -> Preprocessing:
    """The preprocessing of a model's weights, or that of what `weights.transforms()` returns."""
    source, preset = "torchvision's preprocessing", model
    if not hasattr(model, "resize_size"):
        weights = getattr(model, "invwidgets_weights", None)
        if weights is None:
            weights = _likely_weights(model)
            source += f" for {weights} (for other weights, pass preprocess=weights.transforms())"
        preset = weights.transforms()
    side, crop = preset.resize_size[0], preset.crop_size[0]
    resample = Image.Resampling[preset.interpolation.name]
    frame = Frame(side, side, resample=resample, crop=(crop, crop))
    return Preprocessing(source, frame, tuple(preset.mean), tuple(preset.std))


def output_names(model: Any) -> OutputNames | None:
    """ImageNet's class names, on which all of torchvision's classifiers were trained."""
    return tuple((name,) for name in models.ResNet18_Weights.DEFAULT.meta["categories"])


def _likely_weights(model: nn.Module) -> Any:
    """A module does not know its weights, so take the default ones of the nearest in size."""
    names = models.list_models(models)
    family = [n for n in names if models.get_model_builder(n).__module__ == type(model).__module__]
    if not family:
        raise ValueError("This torchvision model is no classifier. Pass its preprocess= and size=.")
    size = sum(parameter.numel() for parameter in model.parameters())
    heads = [part for part in model.modules() if isinstance(part, nn.Linear)]
    if heads:  # As if it still had ImageNet's head.
        size += (1000 - heads[-1].out_features) * (heads[-1].in_features + 1)
    candidates = [models.get_model_weights(name)["DEFAULT"] for name in family]
    return min(candidates, key=lambda weights: abs(weights.meta["num_params"] - size))
