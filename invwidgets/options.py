"""The settings of an analysis, checked once."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.data.dataset import DEFAULT_SIDE, ImageSet
from invwidgets.data.sampling import default_count
from invwidgets.models.names import library_of
from invwidgets.models.recipes import RECIPES
from invwidgets.similarity.names import MEASURES
from invwidgets.validation import Array, finite, one_of, real, whole

PRECISIONS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True, eq=False)
class FitOptions:
    """How features are fitted and compared; `analyze` explains each field."""

    l1_ratio: float
    lambdas: int | Array
    scale: str
    holdout: float
    seed: int
    measure: str
    gain: str

    @classmethod
    def checked(
        cls,
        l1_ratio: Any,
        lambdas: Any,
        scale: Any,
        holdout: Any,
        seed: Any,
        measure: Any = "cka",
        gain: Any = "auto",
    ) -> "FitOptions":
        """Refuse what makes no sense."""
        if not 0 <= real("holdout", holdout) < 1:
            raise ValueError(
                f"holdout is the share of images kept for scoring, from 0 to below 1, but it is "
                f"{holdout:g}. Try 0.25."
            )
        return cls(
            check_l1_ratio(l1_ratio),
            check_lambdas(lambdas),
            one_of("scale", scale, ("global", "feature")),
            float(holdout),
            whole("seed", seed, 0),
            one_of("measure", measure, MEASURES),
            one_of("gain", gain, ("auto", "keep", "remove")),
        )

    @property
    def rows(self) -> int:
        """k, the number of layers on a path."""
        return self.lambdas if isinstance(self.lambdas, int) else len(self.lambdas)


@dataclass(frozen=True)
class ExtractionOptions:
    """How images reach a model, and where its features are taken; `analyze` explains each field."""

    layer: str | None
    pool: str
    preprocess: Callable[[Any], Any] | None
    size: tuple[int, int] | None
    head_classes: Any
    skip_broken: bool
    precision: str
    cache: bool
    cache_key: str | None

    def __post_init__(self) -> None:
        one_of("precision", self.precision, PRECISIONS)
        if not isinstance(self.cache, bool) or not isinstance(self.cache_key, str | None):
            raise TypeError(
                "cache must be True or False, and cache_key a string. The environment variable "
                "INVWIDGETS_CACHE chooses the folder."
            )
        one_of("pool", self.pool, ("auto", "mean", "cls", "none"))
        if self.preprocess is not None and not callable(self.preprocess):
            raise TypeError(
                f"preprocess must be a function of a batch of images, not {self.preprocess!r}."
            )
        if isinstance(self.head_classes, str) or not isinstance(self.head_classes, Sized | None):
            raise TypeError(
                "head_classes must be a list of the head's classes in order, or a dict from each "
                f"label to its output, not {self.head_classes!r}."
            )


def usual_count(model: object, data: ImageSet, tap: ExtractionOptions) -> int:
    """What `samples=None` takes."""
    if tap.size is None and library_of(model):
        return default_count(data, DEFAULT_SIDE**2)
    if isinstance(model, str) and model in RECIPES:
        return default_count(data, 28 * 28)
    frame = data.natural_frame(tap.size, None)
    return default_count(data, frame.height * frame.width)


def check_l1_ratio(l1_ratio: object) -> float:
    """α, which must lie in (0, 1]."""
    ratio = real("l1_ratio", l1_ratio)
    if not 0 < ratio <= 1:
        raise ValueError(
            f"l1_ratio must be above 0 and at most 1, but it is {ratio:g}. At 0 no layer is "
            "sparse, and the path has no start. Try 0.1."
        )
    return ratio


def check_lambdas(lambdas: object) -> int | Array:
    """A count, or a private copy of the values in falling order."""
    if np.isscalar(lambdas) or lambdas is None:
        return whole("lambdas, unless it is a list of values,", lambdas, 1)
    values = finite("lambdas", lambdas)
    if values.ndim != 1 or len(values) == 0 or values.min() <= 0:
        raise ValueError("lambdas must be a count, or a flat list of values above 0.")
    return np.sort(values.astype(np.float64))[::-1].copy()
