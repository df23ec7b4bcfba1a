"""What `model=` accepts, as far as can be told without importing torch."""

from invwidgets.models.recipes import builtin_models
from invwidgets.validation import suggest

# The prefix of a model's name, and the package that loads it.
LIBRARIES = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers"}


def model_name(model: object) -> str:
    """What to call `model`. Anything that cannot be a model is refused."""
    if isinstance(model, str):
        if model.endswith(".pt2") and library_of(model) is None:
            raise ValueError(
                f"{model} is a file, which only the command line opens. In Python, pass "
                f"torch.export.load({model!r}).module()."
            )
        if model not in builtin_models() and library_of(model) is None:
            raise ValueError(
                f"Unknown model {model!r}. {suggest(model, builtin_models())} Or name a pretrained "
                "one: timm:NAME, torchvision:NAME or hf:REPOSITORY."
            )
        return model
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass an instance of it.")
    if not callable(model) and not is_estimator(model):
        raise TypeError(
            "model must be a name, a scikit-learn estimator, a torch module or a function, not a "
            f"{type(model).__name__}. If it is a state dict, load it into its module first."
        )
    return getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")


def is_estimator(model: object) -> bool:
    """Whether `model` comes from scikit-learn, or follows its interface."""
    return hasattr(model, "get_params") and hasattr(model, "fit")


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
