"""The options of the public functions, checked once and then passed on as objects.

A new option is a field of one of these classes, and a key of the `TypedDict` beside it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from time import monotonic
from typing import Any, TypedDict, TypeVar

import numpy as np

from invwidgets.data.frame import check_size
from invwidgets.similarity.names import MEASURES
from invwidgets.validation import (
    Array,
    confidence_level,
    finite,
    one_of,
    real,
    takes_arguments,
    whole,
)

PRECISIONS = ("float32", "bfloat16", "float16")
POOLS = ("auto", "mean", "cls", "none", "channels_first", "channels_last")
MAX_LAMBDAS = 1000
# The names that `preprocess` takes, with the mean and deviation of each, for pixels from 0 to 1.
CONVENTIONS = {
    "none": ((0.0,), (1.0,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": ((0.5,), (0.5,)),
    "255": ((0.0,), (1 / 255,)),
}
BGR = "-bgr"  # after such a name, it puts blue first


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyOptions:
    """The options for a model and its data, which every function that takes those two shares.

    Args:
        task: How an image is scored: an object of `invwidgets.tasks`, or its name, such as
            "segmentation". "auto" takes the one that the model or the targets make plain.
        top_k: How many of the best classes, or of the nearest images, count as right.
        false_accept: For verification, the share of false pairs that the threshold lets through.
        score: Your own task: `fn(outputs, reference_outputs, targets)` gives each image of a batch
            a score from 0 to 1. `reference_outputs` are those for the untransformed images.
        layer: A name from `named_modules()`, whose output is taken as the features. By default
            they are what enters the final linear layer, or the model's output if it has none.
        pool: How maps and tokens become vectors: "auto" or "mean", "cls", or "none" to flatten.
            "channels_first" and "channels_last" take the mean, and say where the channels are.
        preprocess: The scale of the model's inputs: "imagenet", "symmetric" (−1 to 1), "255" or
            "none" (0 to 1), each also with "-bgr". Or a function that is applied to the
            transformed images, such as a transformers image processor or torchvision's
            `weights.transforms()`. It replaces a library model's own preprocessing.
        size: The side, or (height, width), at which images are transformed. None follows the
            model, or else keeps arrays as they are and brings photos to 224.
        head_classes: The head's classes in the order of its outputs, or a dict from each label
            to its outputs, by index or name. None matches them by name where it can.
        label_column: The column of a table, a data frame or a dataset that holds the labels, by
            its name or its position from 0; or a list of columns, one for each class.
        layout: "NCHW", "NHWC" or "NHW", if an array's shape leaves that open. "raw" passes
            items that are no images through as they are, to a sweep of your own.
        value_range: The stored values that are (black, white), such as (0, 4095) for 12-bit data.
            Unsigned integers of 8 or 16 bits and floats from 0 to 1 need none.
        skip_broken: Whether to leave out images that cannot be read. The notes name them.
        groups: (n,) ids, which are equal for images that belong together, as frames of one video.
        by: Slices to judge beside the classes, such as cameras: the name of a column, a value for
            each image (n,), a function of a file's path, or a list or dict of those.
        max_slice_drop: The loss that is allowed in any one slice. None is `max_drop` and 0.1 more.
            With 1, no slice decides.
        samples: How many images to take. None takes 2,000, or 500 of large images. A check adds
            more for a slice that has few.
        seed: Fixes which images are taken.
        precision: "bfloat16" or "float16" runs the model under autocast, which moves the numbers.
        device: "auto", "cpu", "cuda", "cuda:N", or a Mac's "mps".
        cache: Whether slow outputs may be kept on disk, so that a later run finds them.
        cache_key: Vouches for a model of your own code, whose outputs are otherwise not kept on
            disk. Change it whenever that code, or anything that it reads, changes.
    """

    task: Any = "auto"
    top_k: int = 1
    false_accept: float = 0.01
    score: Callable[[Any, Any, Any], Any] | None = None
    layer: str | None = None
    pool: str = "auto"
    preprocess: str | Callable[[Any], Any] | None = None
    size: Any = None
    head_classes: Any = None
    label_column: Any = None
    layout: str | None = None
    value_range: tuple[float, float] | None = None
    skip_broken: bool = False
    groups: Any = None
    by: Any = None
    max_slice_drop: float | None = None
    samples: int | None = None
    seed: int = 0
    precision: str = "float32"
    device: Any = "auto"
    cache: bool = True
    cache_key: str | None = None

    @property
    def asks_for_features(self) -> bool:
        """Whether `layer` or `pool` says that the model is read for its features."""
        return self.layer is not None or self.pool != "auto"

    def __post_init__(self) -> None:
        one_of("precision", self.precision, PRECISIONS)
        one_of("pool", self.pool, POOLS)
        if self.score is not None and self.task != "auto":
            raise ValueError("score= is a task of your own. Give that or task=, and not both.")
        if self.score is not None and not takes_arguments(self.score, 3):
            raise TypeError(
                f"score must be fn(outputs, reference_outputs, targets), not {self.score!r}."
            )
        if not isinstance(self.cache, bool) or not isinstance(self.cache_key, str | None):
            raise TypeError(
                "cache must be True or False, and cache_key a string. The environment variable "
                "INVWIDGETS_CACHE chooses the folder."
            )
        if isinstance(self.preprocess, str):
            one_of("preprocess", self.preprocess, [*CONVENTIONS, *(n + BGR for n in CONVENTIONS)])
        elif self.preprocess is not None and not callable(self.preprocess):
            raise TypeError(
                'preprocess must be a name such as "imagenet", or a function of a batch of images, '
                f"not {self.preprocess!r}."
            )
        if isinstance(self.head_classes, str) or not isinstance(self.head_classes, Sized | None):
            raise TypeError(
                "head_classes must be a list of the head's classes in order, or a dict from each "
                f"label to its output, not {self.head_classes!r}."
            )
        # A widget keeps its options, so later changes to the user's list must not reach them.
        vars(self).update(
            size=check_size(self.size),
            head_classes=_private(self.head_classes),
            max_slice_drop=check_max_slice_drop(self.max_slice_drop),
            seed=whole("seed", self.seed, 0),
        )


class StudyKeywords(TypedDict, total=False):
    """`StudyOptions`, for type checkers."""

    task: Any
    top_k: int
    false_accept: float
    score: Callable[[Any, Any, Any], Any] | None
    layer: str | None
    pool: str
    preprocess: str | Callable[[Any], Any] | None
    size: int | tuple[int, int] | None
    head_classes: Sequence[Any] | Mapping[Any, Any] | None
    label_column: str | int | Sequence[str | int] | None
    layout: str | None
    value_range: tuple[float, float] | None
    skip_broken: bool
    groups: Any
    by: Any
    max_slice_drop: float | None
    samples: int | None
    seed: int
    precision: str
    device: Any
    cache: bool
    cache_key: str | None


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """What a check or an audit asks of a model.

    Args:
        max_drop: The loss that is allowed; 0.01 is one point.
        confidence: A wrong "within" and a wrong "outside" each have at most half of the rest.
        min_score: A floor for the untransformed score.
        stop_early: False scores every image at every value.
    """

    max_drop: float = 0.01
    confidence: float = 0.95
    min_score: float | None = None
    stop_early: bool = True

    def __post_init__(self) -> None:
        floor = None if self.min_score is None else real("min_score", self.min_score)
        if floor is not None and not 0 < floor < 1:
            raise ValueError(f"min_score is a share between 0 and 1, not {floor:g}. 80 % is 0.8.")
        if not isinstance(self.stop_early, bool | np.bool_):
            raise TypeError(f"stop_early must be True or False, not {self.stop_early!r}.")
        vars(self).update(
            max_drop=check_max_drop(self.max_drop),
            confidence=confidence_level(self.confidence),
            min_score=floor,
        )


class CheckKeywords(StudyKeywords, total=False):
    """`StudyOptions`, and those of `CheckOptions` that are always passed by name."""

    min_score: float | None
    stop_early: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """How an analysis splits its images, and fits and compares their features.

    Args:
        l1_ratio: The elastic net's α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        scale: "global" divides all features by one number, "feature" each by its own.
        gain: "remove" divides each value's features by their overall spread, against the
            reference's, before layers are fitted. "auto" does so for brightness; "keep" never.
        holdout: The share of images that layers are scored on, and not fitted on.
        seed: Fixes which images are taken.
        measure: "svcca", "pwcca" or "procrustes" is computed too, and shown in place of CKA.
    """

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


class FitKeywords(TypedDict, total=False):
    """`FitOptions`, for type checkers."""

    l1_ratio: float
    lambdas: Any
    scale: str
    gain: str
    holdout: float
    measure: str


class AnalysisKeywords(StudyKeywords, FitKeywords):
    """All options of an analysis, for type checkers."""


Options = TypeVar("Options", StudyOptions, CheckOptions, FitOptions)


def select(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Options of that `kind`, from those entries of `given` that are its fields."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def check_max_drop(max_drop: object) -> float:
    """Return `max_drop` as a float if it is a share from 0 to below 1."""
    share = real("max_drop", max_drop)
    if not 0 <= share < 1:
        raise ValueError(
            f"max_drop is a share from 0 to below 1, but it is {share:g}. One point is 0.01."
        )
    return share


def deadline_of(time_limit: object) -> float:
    """When `time_limit` seconds from now are over, as `monotonic` counts; never, for None."""
    seconds = np.inf if time_limit is None else real("time_limit", time_limit)
    if seconds <= 0:
        raise ValueError(f"time_limit is in seconds, and above 0, but it is {seconds:g}.")
    return monotonic() + seconds


def check_name(option: str, name: object) -> str | None:
    """Return the `name` that an `option` gives a model, if it is a text or None."""
    if name is None or isinstance(name, str):
        return name
    raise TypeError(f"{option} must be a text, such as 'release 2', not {name!r}.")


def check_max_slice_drop(max_slice_drop: object) -> float | None:
    """Return `max_slice_drop` as a float if it is a share from 0 to 1."""
    share = None if max_slice_drop is None else real("max_slice_drop", max_slice_drop)
    if share is not None and not 0 <= share <= 1:
        raise ValueError(
            f"max_slice_drop is a share from 0 to 1, but it is {share:g}. Ten points are 0.1."
        )
    return share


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
