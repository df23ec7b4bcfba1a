"""The models that go by a name: the built-in ones with their recipes, and those of libraries."""

from dataclasses import dataclass

# The prefix of a model's name, and the package that loads it.
LIBRARIES = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers"}


@dataclass(frozen=True)
class Recipe:
    """How to train one small CNN. Each range is sampled uniformly, anew for every image."""

    summary: str
    rotation: tuple[float, float] = (0, 0)
    brightness: tuple[float, float] = (1, 1)
    scaling: tuple[float, float] = (1, 1)
    epochs: int = 6
    batch_size: int = 128
    learning_rate: float = 4e-3
    seed: int = 0
    family: str | None = None  # None is the built-in architecture, whose sizes are fixed
    width: int = 16  # the channels of the first layer
    features: int = 128
    images: int | None = None  # how many to train on; None takes all
    label_noise: float = 0  # the share of labels that are drawn at random
    thinned: int | None = None  # a class that keeps only a few of its images
    gap: tuple[float, float] | None = None  # values left out of a range that holds them


RAW_PIXELS = "raw-pixels"

RECIPES = {
    "no-augmentation": Recipe("CNN trained without augmentation"),
    "slight-rotation": Recipe("CNN trained on rotations of ±5°", rotation=(-5, 5)),
    "one-sided-rotation": Recipe("CNN trained on rotations of 0° to 20°", rotation=(0, 20)),
    "full-rotation": Recipe("CNN trained on rotations of ±20°", rotation=(-20, 20)),
    "brightness-scale": Recipe(
        "CNN trained on brightness and scale of 0.65× to 1.35×",
        brightness=(0.65, 1.35),
        scaling=(0.65, 1.35),
    ),
    "all-three": Recipe(
        "CNN trained on rotations of ±20°, brightness and scale of 0.65× to 1.35×",
        rotation=(-20, 20),
        brightness=(0.65, 1.35),
        scaling=(0.65, 1.35),
    ),
    "untrained": Recipe("Baseline: the CNN with its random initial weights", epochs=0),
}


def builtin_models() -> list[str]:
    """The names that `model` accepts without a download.

    >>> iw.builtin_models()[0]
    'no-augmentation'
    """
    return [*RECIPES, RAW_PIXELS]


def summary(name: str) -> str:
    """One line on what a built-in model is; empty for any other."""
    if name == RAW_PIXELS:
        return "Baseline: the pixels themselves"
    return RECIPES[name].summary if name in RECIPES else ""


def is_name(model: object) -> bool:
    """Whether `model` is the name of a built-in model, or of a library's."""
    return is_hub_name(model) or (isinstance(model, str) and model in builtin_models())


def is_hub_name(model: object) -> bool:
    """Whether `model` is a name such as "timm:resnet18", which a library has to load."""
    return isinstance(model, str) and library_of(model) is not None


def library_of(model: object) -> str | None:
    """The package that a name or a module comes from, if it is one that we know."""
    if isinstance(model, str):
        prefix, _, rest = model.partition(":")
        return LIBRARIES.get(prefix) if rest else None
    if hasattr(model, "pretrained_cfg"):
        return "timm"
    modules = [kind.__module__ for kind in type(model).__mro__]
    if modules[0].startswith("peft.") and hasattr(model, "get_base_model"):
        return library_of(model.get_base_model())
    if "transformers.modeling_utils" in modules:
        return "transformers"
    return "torchvision" if modules[0].startswith("torchvision.models.") else None
