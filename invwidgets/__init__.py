"""Does my model see the same thing when the input turns, dims or shrinks?

Start with `explore()` in a notebook, or `analyze(model, data, sweep)` anywhere. The names in
`__all__` are the public API; the submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invwidgets.api import analyze, analyze_features, explore
    from invwidgets.measures.similarity import cka
    from invwidgets.models.recipes import builtin_models
    from invwidgets.result import Result
    from invwidgets.sparse.fit import sparse_path
    from invwidgets.transforms.sweep import Sweep, brightness, rotation, scaling

__version__ = "0.1.0"

__all__ = [
    "Result",
    "Sweep",
    "analyze",
    "analyze_features",
    "brightness",
    "builtin_models",
    "cka",
    "explore",
    "rotation",
    "scaling",
    "sparse_path",
]

# Names load on first use, because torch alone takes seconds to import.
_HOMES = {
    "Result": "result",
    "Sweep": "transforms.sweep",
    "analyze": "api",
    "analyze_features": "api",
    "brightness": "transforms.sweep",
    "builtin_models": "models.recipes",
    "cka": "measures.similarity",
    "explore": "api",
    "rotation": "transforms.sweep",
    "scaling": "transforms.sweep",
    "sparse_path": "sparse.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"invwidgets has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(import_module(f"invwidgets.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
