"""All that a check has found, as plain data that can be judged against any limit."""

from dataclasses import dataclass
from typing import Literal

from invwidgets.metrics.tolerance import Estimate, Limits
from invwidgets.validation import Array


@dataclass(frozen=True)
class Thumbnail:
    """One picture of an example."""

    title: str  # of its row, such as "transformed"
    url: str
    caption: str
    wrong: bool


@dataclass(frozen=True)
class Example:
    """One of the images that lose the most."""

    name: str
    step: int
    pictures: tuple[Thumbnail, ...]


@dataclass(frozen=True)
class Control:
    """What a side effect of one geometric step loses by itself."""

    cause: Literal["resampling", "border"]
    step: int
    images: int  # on which that step had been scored
    drop: float
    is_shown: bool  # whether its interval lies above zero


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckFindings:
    """The findings on one sweep of τ values, and n images."""

    model: str
    task: str
    description: str
    limits: Limits
    drops: Estimate  # (τ,)
    shortfall: Estimate | None  # of 1 less the untransformed score, if there is a floor
    opening: str  # a sentence on the untransformed score
    obstacle: str | None  # a sentence on why "within" would mean nothing
    indices: Array  # (n,), the images' positions in the data
    reference: Array  # (n,), the untransformed scores; NaN where not needed
    scores: Array  # (τ, n)
    baseline: Array | None  # (τ, n), another model's scores
    cosine: Array | None  # (τ,)
    class_codes: Array | None  # (n,), into `class_names`
    class_names: tuple[str, ...]
    examples: tuple[Example, ...]
    controls: tuple[Control, ...]
    passes: int
    notes: tuple[str, ...]
