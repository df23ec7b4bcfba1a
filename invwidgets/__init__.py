"""Does my model see the same thing when the input turns, dims or shrinks?

Start with `explore()` in a notebook, or `analyze(model, data, sweep)` anywhere. The names in
`__all__` and `invwidgets.testing` are the public API; the other submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invwidgets.api import analyze, analyze_features, explore, load
    from invwidgets.measures.similarity import cka
    from invwidgets.models.recipes import builtin_models
    from invwidgets.result import Result
    from invwidgets.sparse.fit import sparse_path
    from invwidgets.transforms.catalog import (
        blur,
        brightness,
        contrast,
        hue,
        jpeg,
        noise,
        perspective,
        rotation,
        scaling,
        shear,
        translation,
    )
    from invwidgets.transforms.sweep import Sweep

__version__ = "0.1.0"

__all__ = [
    "Result",
    "Sweep",
    "analyze",
    "analyze_features",
    "blur",
    "brightness",
    "builtin_models",
    "cka",
    "contrast",
    "explore",
    "hue",
    "jpeg",
    "load",
    "noise",
    "perspective",
    "rotation",
    "scaling",
    "shear",
    "sparse_path",
    "translation",
]

# Names load on first use, because torch alone takes seconds to import. The rest are sweeps.
_HOMES = {
    "Result": "result",
    "Sweep": "transforms.sweep",
    "analyze": "api",
    "analyze_features": "api",
    "builtin_models": "models.recipes",
    "cka": "measures.similarity",
    "explore": "api",
    "load": "api",
    "sparse_path": "sparse.fit",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("invwidgets.testing")
    if name not in __all__:
        raise AttributeError(f"invwidgets has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(import_module(f"invwidgets.{_HOMES.get(name, 'transforms.catalog')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "testing"]
