"""The names of models, and the libraries that they come from."""

from invwidgets.models.recipes import builtin_models

# The prefix of a model's name, and the package that loads it.
LIBRARIES = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers"}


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
    if "transformers.modeling_utils" in modules:
        return "transformers"
    return "torchvision" if modules[0].startswith("torchvision.models.") else None
