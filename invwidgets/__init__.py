"""Does my model see the same thing when the input turns, dims or shrinks?

Start with `explore()` in a notebook, or `analyze(model, data, sweep)` anywhere. The names in
`__all__` and `invwidgets.testing` are the public API; the other submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invwidgets.api import analyze, analyze_features, explore, load
    from invwidgets.layerwise.calls import compare_models, depth_profile
    from invwidgets.models.recipes import builtin_models
    from invwidgets.repairs.api import rank_features, repair
    from invwidgets.result import Result
    from invwidgets.similarity.cka import cka
    from invwidgets.similarity.inference import cka_interval, cka_test
    from invwidgets.similarity.streaming import StreamingCKA
    from invwidgets.similarity.subspaces import procrustes, pwcca, svcca
    from invwidgets.sparse.estimator import SparseLinearClassifier
    from invwidgets.sparse.fit import sparse_path
    from invwidgets.surveys.run import survey
    from invwidgets.surveys.survey import Survey, load_survey
    from invwidgets.transforms.builtin import (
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
    from invwidgets.views.cka_demo import point_clouds
    from invwidgets.widgets.gallery import gallery
    from invwidgets.widgets.pair import explore_pair
    from invwidgets.widgets.playground import playground
    from invwidgets.widgets.rating import rating_study
    from invwidgets.widgets.repair import explore_repair
    from invwidgets.zoo.ratings import load_ratings
    from invwidgets.zoo.rebuild import repository_model

__version__ = "0.1.0"

__all__ = [
    "Result",
    "SparseLinearClassifier",
    "StreamingCKA",
    "Survey",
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
    "explore_repair",
    "gallery",
    "hue",
    "jpeg",
    "load",
    "load_ratings",
    "load_survey",
    "noise",
    "perspective",
    "playground",
    "point_clouds",
    "procrustes",
    "pwcca",
    "rank_features",
    "rating_study",
    "repair",
    "repository_model",
    "rotation",
    "scaling",
    "shear",
    "sparse_path",
    "survey",
    "svcca",
    "translation",
]

# Names load on first use, because torch alone takes seconds to import. The rest are sweeps.
_HOMES = {
    "Result": "result",
    "SparseLinearClassifier": "sparse.estimator",
    "StreamingCKA": "similarity.streaming",
    "Survey": "surveys.survey",
    "Sweep": "transforms.sweep",
    "analyze": "api",
    "analyze_features": "api",
    "builtin_models": "models.recipes",
    "cka": "similarity.cka",
    "cka_interval": "similarity.inference",
    "cka_test": "similarity.inference",
    "compare_models": "layerwise.calls",
    "depth_profile": "layerwise.calls",
    "explore": "api",
    "explore_pair": "widgets.pair",
    "explore_repair": "widgets.repair",
    "gallery": "widgets.gallery",
    "load": "api",
    "load_ratings": "zoo.ratings",
    "load_survey": "surveys.survey",
    "playground": "widgets.playground",
    "point_clouds": "views.cka_demo",
    "procrustes": "similarity.subspaces",
    "pwcca": "similarity.subspaces",
    "rank_features": "repairs.api",
    "rating_study": "widgets.rating",
    "repair": "repairs.api",
    "repository_model": "zoo.rebuild",
    "sparse_path": "sparse.fit",
    "survey": "surveys.run",
    "svcca": "similarity.subspaces",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("invwidgets.testing")
    if name not in __all__:
        raise AttributeError(f"invwidgets has no {name!r}. It offers: {', '.join(__all__)}.")
    return getattr(import_module(f"invwidgets.{_HOMES.get(name, 'transforms.builtin')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "testing"]
