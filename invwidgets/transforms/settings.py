"""What is said of a built-in transform, apart from its work on pixels."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from invwidgets.validation import one_of, real, whole

BORDERS = ("fill", "reflect", "crop")
INTERPOLATIONS = ("bilinear", "smooth", "bicubic", "nearest")


# By name. Each transform of builtin.py enters its own.
KINDS: dict[str, TransformKind] = {}


@dataclass(frozen=True, kw_only=True)
class TransformKind:
    """What is fixed about one built-in transform."""

    unit: str
    identity: float | None
    limits: tuple[float, float]  # of the values that make sense
    track: tuple[float, float, float]  # the ends and the step of its slider
    geometric: bool = False  # whether it moves pixels, with a border and an interpolation
    mirrors: bool = False  # whether it moves whole pixels, and so needs neither
    channels: tuple[int, ...] = ()  # those of the images that it can change; by default any
    words: tuple[str, ...] = ()  # for the values 0, 1 and so on
    directed: bool = False  # whether it acts along an axis
    integer: bool = False  # whether its values are rounded to whole numbers
    seeded: bool = False  # whether its function takes a seed after the value


@dataclass(frozen=True)
class OperationSettings:
    """Which built-in transform is meant, and how it is set."""

    name: str
    axis: str = "x"
    border: str = "fill"
    fill: float = 0.0
    interpolation: str = "bilinear"
    seed: int = 0
    span: tuple[float, float] | None = None  # the range that a crop is common to

    def __post_init__(self) -> None:
        one_of("axis", self.axis, ("x", "y"))
        one_of("border", self.border, BORDERS)
        one_of("interpolation", self.interpolation, INTERPOLATIONS)
        whole("seed", self.seed, 0)
        if not 0 <= real("fill", self.fill) <= 1:
            raise ValueError(f"fill is a gray from 0 (black) to 1 (white), not {self.fill:g}.")

    @property
    def kind(self) -> TransformKind:
        """The unit, identity and limits of this operation's transform."""
        return KINDS[self.name]

    def to_settings(self) -> dict[str, Any]:
        """The operation as JSON, for a result's `transform_options`. Files rely on these keys."""
        return asdict(self) | {"span": None if self.span is None else list(self.span)}


class Warp(NamedTuple):
    """Operations that move pixels, each at one value. Together they resample an image once."""

    operations: tuple[OperationSettings, ...]
    values: tuple[float, ...]

    @property
    def sampling(self) -> OperationSettings:
        """The operation whose border and interpolation apply."""
        return next((each for each in self.operations if each.kind.geometric), self.operations[0])

    @property
    def resamples(self) -> bool:
        """Whether it does more than to copy or mirror an image."""
        return not self.has_exact_identity or any(
            operation.kind.geometric and value != operation.kind.identity
            for operation, value in zip(self.operations, self.values, strict=True)
        )

    @property
    def has_exact_identity(self) -> bool:
        """Whether it leaves an image as it is where each value is the identity."""
        return self.sampling.interpolation != "smooth" and self.sampling.border != "crop"
