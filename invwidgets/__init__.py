"""Does my model see the same thing when the input turns, dims or shrinks?

Start with `explore()` in a notebook, or `analyze(model, data, sweep)` anywhere. The names in
`__all__` and `invwidgets.testing` are the public API; the other submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invwidgets.api import analyze, analyze_features, explore, load
    from invwidgets.clouds import point_clouds
    from invwidgets.layerwise.calls import compare_models, depth_profile
    from invwidgets.models.recipes import builtin_models
    from invwidgets.result import Result
    from invwidgets.similarity.alignment import cka
    from invwidgets.similarity.inference import cka_interval, cka_test
    from invwidgets.similarity.streaming import StreamingCKA
    from invwidgets.similarity.subspaces import procrustes, pwcca, svcca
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
    from invwidgets.widgets.pair import explore_pair
    from invwidgets.widgets.playground import playground

__version__ = "0.1.0"

__all__ = [
    "Result",
    "StreamingCKA",
    "Sweep",
    "analyze",
    "analyze_features",
    "blur",
    "brightness",
    "builtin_models",
    "cka",
    "cka_interval",
    "cka_test",
    "compare_models",
    "contrast",
    "depth_profile",
    "explore",
    "explore_pair",
    "hue",
    "jpeg",
    "load",
    "noise",
    "perspective",
    "playground",
    "point_clouds",
    "procrustes",
    "pwcca",
    "rotation",
    "scaling",
    "shear",
    "sparse_path",
    "svcca",
    "translation",
]

# Names load on first use, because torch alone takes seconds to import. The rest are sweeps.
_HOMES = {
    "Result": "result",
    "StreamingCKA": "similarity.streaming",
    "Sweep": "transforms.sweep",
    "analyze": "api",
    "analyze_features": "api",
    "builtin_models": "models.recipes",
    "cka": "similarity.alignment",
    "cka_interval": "similarity.inference",
    "cka_test": "similarity.inference",
    "compare_models": "layerwise.calls",
    "depth_profile": "layerwise.calls",
    "explore": "api",
    "explore_pair": "widgets.pair",
    "load": "api",
    "playground": "widgets.playground",
    "point_clouds": "clouds",
    "procrustes": "similarity.subspaces",
    "pwcca": "similarity.subspaces",
    "sparse_path": "sparse.fit",
    "svcca": "similarity.subspaces",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("invwidgets.testing")
    if name not in __all__:
        raise AttributeError(f"invwidgets has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(import_module(f"invwidgets.{_HOMES.get(name, 'transforms.catalog')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "testing"]
