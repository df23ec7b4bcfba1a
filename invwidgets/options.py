"""The options of an analysis, checked once and then passed on as objects.

A new option is a field here, and a keyword of the public functions that offer it.
"""

import copy
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from invwidgets.data.frame import check_size
from invwidgets.similarity.names import MEASURES
from invwidgets.validation import Array, finite, one_of, real, whole

PRECISIONS = ("float32", "bfloat16", "float16")
POOLS = ("auto", "mean", "cls", "none", "channels_first", "channels_last")
EMBEDDING_TASKS = ("embedding", "verification")
TASKS = ("auto", "classification", *EMBEDDING_TASKS, "segmentation")
MAX_LAMBDAS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtractionOptions:
    """How images reach a model, and where its features are taken; `analyze` explains each field."""

    task: str = "auto"
    layer: str | None = None
    pool: str = "auto"
    preprocess: Callable[[Any], Any] | None = None
    size: tuple[int, int] | None = None
    head_classes: Any = None
    skip_broken: bool = False
    precision: str = "float32"
    cache: bool = True
    cache_key: str | None = None

    def __post_init__(self) -> None:
        one_of("precision", self.precision, PRECISIONS)
        one_of("pool", self.pool, POOLS)
        one_of("task", self.task, TASKS)
        if not isinstance(self.cache, bool) or not isinstance(self.cache_key, str | None):
            raise TypeError(
                "cache must be True or False, and cache_key a string. The environment variable "
                "INVWIDGETS_CACHE chooses the folder."
            )
        if self.preprocess is not None and not callable(self.preprocess):
            raise TypeError(
                f"preprocess must be a function of a batch of images, not {self.preprocess!r}."
            )
        if isinstance(self.head_classes, str) or not isinstance(self.head_classes, Sized | None):
            raise TypeError(
                "head_classes must be a list of the head's classes in order, or a dict from each "
                f"label to its output, not {self.head_classes!r}."
            )
        if self.head_classes is not None and self.task not in ("auto", "classification"):
            raise ValueError(f"head_classes does not apply to {self.task}. Leave it out.")
        # A widget keeps its options, so later changes to the user's list must not reach them.
        vars(self).update(size=check_size(self.size), head_classes=_private(self.head_classes))


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """How images are split, and features fitted and compared; `analyze` explains each field."""

    l1_ratio: float = 0.1
    lambdas: int | Array = 20
    scale: str = "global"
    holdout: float = 0.25
    seed: int = 0
    measure: str = "cka"
    gain: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= real("holdout", self.holdout) < 1:
            raise ValueError(
                f"holdout is the share of images kept for scoring, from 0 to below 1, but it is "
                f"{self.holdout:g}. Try 0.25."
            )
        one_of("scale", self.scale, ("global", "feature"))
        one_of("measure", self.measure, MEASURES)
        one_of("gain", self.gain, ("auto", "keep", "remove"))
        vars(self).update(
            l1_ratio=check_l1_ratio(self.l1_ratio),
            lambdas=check_lambdas(self.lambdas),
            holdout=float(self.holdout),
            seed=whole("seed", self.seed, 0),
        )

    @property
    def rows(self) -> int:
        """k, the number of sparse layers on a path."""
        return self.lambdas if isinstance(self.lambdas, int) else len(self.lambdas)

    def to_settings(self) -> dict[str, Any]:
        """The options as a result's `settings` hold them. `select` reads them back."""
        return vars(self) | {"lambdas": np.asarray(self.lambdas).tolist()}


Options = TypeVar("Options", ExtractionOptions, FitOptions)


def select(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Options of that `kind`, from those entries of `given` that are its fields."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def check_l1_ratio(l1_ratio: object) -> float:
    """The elastic net's α, which must lie in (0, 1]."""
    ratio = real("l1_ratio", l1_ratio)
    if not 0 < ratio <= 1:
        raise ValueError(
            f"l1_ratio must be above 0 and at most 1, but it is {ratio:g}. At 0 no layer is "
            "sparse, and the path has no start. Try 0.1."
        )
    return ratio


def check_lambdas(lambdas: object) -> int | Array:
    """A count of λ values, or a private copy of the values in falling order."""
    if np.isscalar(lambdas) or lambdas is None:
        return _few_enough(whole("lambdas, unless it is a list of values,", lambdas, 1))
    if isinstance(lambdas, list | tuple | range):  # Before they become an array, which takes time.
        _few_enough(len(lambdas))
    values = finite("lambdas", lambdas)
    if values.ndim != 1 or len(values) == 0 or values.min() <= 0:
        raise ValueError("lambdas must be a count, or a flat list of values above 0.")
    _few_enough(len(values))
    return np.sort(values.astype(np.float64))[::-1].copy()


def _few_enough(count: int) -> int:
    if count > MAX_LAMBDAS:
        raise ValueError(
            f"lambdas asks for {count:,} values of λ, and the limit is {MAX_LAMBDAS:,}. The "
            "default, 20, draws a smooth path."
        )
    return count


def _private(head_classes: Any) -> Any:
    if isinstance(head_classes, Mapping):
        return {label: copy.copy(outputs) for label, outputs in head_classes.items()}
    return None if head_classes is None else list(head_classes)
