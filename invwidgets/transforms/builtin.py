"""The built-in sweeps, with their units, limits and settings.

The pixel work is in geometric.py and photometric.py. They import torch, and this module does not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from invwidgets.transforms.settings import KINDS, OperationSettings, TransformKind, Warp
from invwidgets.transforms.sweep import Sweep, check_values, spaced
from invwidgets.validation import known_keywords

if TYPE_CHECKING:
    from torch import Tensor


P = ParamSpec("P")

# What the zoo's models are tested on: the identity, and the reach to either side of it.
TESTED_RANGES = {"rotation": (0.0, 15.0), "brightness": (1.0, 0.75), "scaling": (1.0, 0.3)}

_ANY, _POSITIVE = (-math.inf, math.inf), (0, math.inf)

# By name, in the order of the functions below, which `_built_in` enters here.
SWEEPS: dict[str, Callable[..., Sweep]] = {}


@dataclass(frozen=True)
class Operation(OperationSettings):
    """A built-in transform with its settings. Equal operations share their cached features."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Operation:
        """The operation that `to_settings` described."""
        stored = {field.name: settings[field.name] for field in fields(cls)}
        span = stored.pop("span")
        return cls(**stored, span=None if span is None else (span[0], span[1]))

    def over(self, low: float, high: float, steps: int, values: Any = None) -> Sweep:
        """A sweep of this operation at `values`, or else at `steps` even ones in a range."""
        kind, (least, most) = self.kind, self.kind.limits
        taken = spaced(low, high, steps) if values is None else check_values(values)
        if values is not None:
            low, high = float(taken.min()), float(taken.max())
            if kind.integer and (taken % 1).any():
                raise ValueError(f"{self.name} takes whole numbers. Round its values.")
        if low < least or high > most:
            bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise ValueError(
                f"{self.name} takes values {bounds}, so the range cannot be {low:g} to {high:g}."
            )
        if kind.integer:
            taken = np.array(list(dict.fromkeys(taken.round().astype(int).tolist())))
        operation = replace(self, span=(low, high) if self.border == "crop" else None)
        return Sweep(
            operation, taken if kind.integer else 1.0 * taken, self.name, kind.unit, kind.identity
        )

    def __call__(self, images: Tensor, value: float) -> Tensor:
        """Transform `images` (n, channels, height, width), in [0, 1], into a new tensor."""
        # torch is imported at first use, so that the explorer can show its controls before.
        from invwidgets.transforms import geometric, photometric

        if self.kind.geometric or self.kind.mirrors:
            return geometric.move(images, Warp((self,), (float(value),)))
        settings = [self.seed] * self.kind.seeded + [self.axis] * self.kind.directed
        return photometric.FUNCTIONS[self.name](images, value, *settings)


def geometry_of(sweep: Sweep) -> Operation | None:
    """The operation of `sweep` if it is a built-in one with a border; otherwise None."""
    return sweep.fn if isinstance(sweep.fn, Operation) and sweep.fn.kind.geometric else None


def resample(sweep: Sweep, low: float, high: float, steps: int) -> Sweep:
    """The transform of `sweep` over another range.

    A user's transform that was given at integer or unevenly spaced values may not accept others,
    so it keeps to at most `steps` of its own.
    """
    values, given = spaced(low, high, steps), sweep.values
    if (low, high, steps) == (given.min(), given.max(), len(given)):
        return sweep
    if isinstance(sweep.fn, Operation) and sweep.name == sweep.fn.name:
        return sweep.fn.over(low, high, steps)
    if given.dtype.kind != "f" or not np.allclose(np.diff(given), given[1] - given[0], atol=0):
        inside = given[(given >= low) & (given <= high)]
        if len(inside) < 2:
            raise ValueError(
                f"Fewer than 2 values of {sweep.name} lie from {low:g} to {high:g}. "
                "Widen the range."
            )
        values = inside[np.unique(np.linspace(0, len(inside) - 1, steps).round().astype(int))]
    elif given[0] > given[-1]:
        values = values[::-1]
    return Sweep(sweep.fn, values, sweep.name, sweep.unit, sweep.identity)


def _built_in(**kind: Any) -> Callable[[Callable[P, Sweep]], Callable[P, Sweep]]:
    """Enter a function in `SWEEPS`, and a `TransformKind` of `kind` in `KINDS`, by its name."""

    def register(make: Callable[P, Sweep]) -> Callable[P, Sweep]:
        @functools.wraps(make)
        def unambiguous(*args: P.args, **kwargs: P.kwargs) -> Sweep:
            has_range = args or kwargs.keys() & {"low", "high", "steps"}
            if has_range and kwargs.get("values") is not None:
                raise ValueError("Give values=, or a range and its steps, and not both.")
            return make(*args, **kwargs)

        checked = known_keywords(unambiguous)
        SWEEPS[make.__name__], KINDS[make.__name__] = checked, TransformKind(**kind)
        return checked

    return register


@_built_in(unit="°", identity=0.0, limits=_ANY, track=(-60, 60, 1), geometric=True)
def rotation(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    values: Any = None,
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Turn images about their center, in degrees; positive is counter-clockwise.

    >>> iw.rotation(-10, 10, steps=3).values.tolist()
    [-10.0, 0.0, 10.0]
    """
    operation = Operation("rotation", border=border, fill=fill, interpolation=interpolation)
    return operation.over(low, high, steps, values)


@_built_in(unit="×", identity=1.0, limits=_POSITIVE, track=(0, 2, 0.05))
def brightness(
    low: float = 0.7, high: float = 1.3, steps: int = 31, *, values: Any = None
) -> Sweep:
    """Multiply pixels by a factor, clipping at white.

    >>> iw.brightness(0.5, 1.5, steps=3).values.tolist()
    [0.5, 1.0, 1.5]
    """
    return Operation("brightness").over(low, high, steps, values)


@_built_in(unit="×", identity=1.0, limits=(0.01, 100), track=(0.3, 1.7, 0.05), geometric=True)
def scaling(
    low: float = 0.7,
    high: float = 1.3,
    steps: int = 31,
    *,
    values: Any = None,
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Magnify images about their center by a factor, keeping the frame.

    >>> iw.scaling(0.8, 1.2, steps=3).values.tolist()
    [0.8, 1.0, 1.2]
    """
    operation = Operation("scaling", border=border, fill=fill, interpolation=interpolation)
    return operation.over(low, high, steps, values)


@_built_in(
    unit="%", identity=0.0, limits=(-100, 100), track=(-40, 40, 1), geometric=True, directed=True
)
def translation(
    low: float = -10,
    high: float = 10,
    steps: int = 21,
    *,
    values: Any = None,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Shift images right (`axis="x"`) or down ("y"), in percent of their width or height.

    >>> iw.translation(-5, 5, steps=3).values.tolist()
    [-5.0, 0.0, 5.0]
    """
    operation = Operation(
        "translation", axis=axis, border=border, fill=fill, interpolation=interpolation
    )
    return operation.over(low, high, steps, values)


@_built_in(
    unit="°", identity=0.0, limits=(-80, 80), track=(-45, 45, 1), geometric=True, directed=True
)
def shear(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    values: Any = None,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Slant images, in degrees: the top to the right (`axis="x"`), or the left side down ("y").

    >>> iw.shear(-10, 10, steps=3).values.tolist()
    [-10.0, 0.0, 10.0]
    """
    operation = Operation("shear", axis=axis, border=border, fill=fill, interpolation=interpolation)
    return operation.over(low, high, steps, values)


@_built_in(
    unit="°", identity=0.0, limits=(-60, 60), track=(-60, 60, 1), geometric=True, directed=True
)
def perspective(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    values: Any = None,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Tilt images in depth, in degrees: the top recedes (`axis="x"`), or the left side ("y").

    >>> iw.perspective(-10, 10, steps=3).values.tolist()
    [-10.0, 0.0, 10.0]
    """
    operation = Operation(
        "perspective", axis=axis, border=border, fill=fill, interpolation=interpolation
    )
    return operation.over(low, high, steps, values)


@_built_in(unit="×", identity=1.0, limits=_POSITIVE, track=(0, 2, 0.05))
def contrast(low: float = 0.5, high: float = 1.5, steps: int = 21, *, values: Any = None) -> Sweep:
    """Stretch each image about its mean gray by a factor.

    >>> iw.contrast(0.5, 1.5, steps=3).values.tolist()
    [0.5, 1.0, 1.5]
    """
    return Operation("contrast").over(low, high, steps, values)


@_built_in(unit="°", identity=0.0, limits=_ANY, track=(-180, 180, 5), channels=(3,))
def hue(low: float = -30, high: float = 30, steps: int = 21, *, values: Any = None) -> Sweep:
    """Turn the hue of every pixel, in degrees.

    >>> iw.hue(-20, 20, steps=3).values.tolist()
    [-20.0, 0.0, 20.0]
    """
    return Operation("hue").over(low, high, steps, values)


@_built_in(unit=" px", identity=0.0, limits=(0, 100), track=(0, 8, 0.1))
def blur(low: float = 0, high: float = 3, steps: int = 16, *, values: Any = None) -> Sweep:
    """A Gaussian blur; the value is its standard deviation in pixels.

    >>> iw.blur(0, 2, steps=3).values.tolist()
    [0.0, 1.0, 2.0]
    """
    return Operation("blur").over(low, high, steps, values)


@_built_in(unit=" sd", identity=0.0, limits=_POSITIVE, track=(0, 0.5, 0.01), seeded=True)
def noise(
    low: float = 0, high: float = 0.2, steps: int = 21, *, values: Any = None, seed: int = 0
) -> Sweep:
    """Add Gaussian noise; the value is its standard deviation, with white at 1.

    >>> iw.noise(0, 0.1, steps=3).values.tolist()
    [0.0, 0.05, 0.1]
    """
    return Operation("noise", seed=seed).over(low, high, steps, values)


@_built_in(
    unit="", identity=None, limits=(1, 100), track=(1, 100, 1), integer=True, channels=(1, 3)
)
def jpeg(low: float = 10, high: float = 100, steps: int = 19, *, values: Any = None) -> Sweep:
    """Save images at a JPEG quality, and read them back. The reference is not compressed.

    >>> iw.jpeg(30, 90, steps=3).values.tolist()
    [30, 60, 90]
    """
    return Operation("jpeg").over(low, high, steps, values)


@_built_in(
    unit="",
    identity=0,
    limits=(0, 1),
    track=(0, 1, 1),
    mirrors=True,
    directed=True,
    integer=True,
    words=("unflipped", "flipped"),
)
def flip(
    low: float = 0, high: float = 1, steps: int = 2, *, values: Any = None, axis: str = "x"
) -> Sweep:
    """At the value 1, mirror images left to right (`axis="x"`), or top to bottom ("y").

    >>> iw.flip(axis="y").values.tolist()
    [0, 1]
    """
    return Operation("flip", axis=axis).over(low, high, steps, values)


@_built_in(unit=" px", identity=0.0, limits=(0, 200), track=(0, 30, 0.5), directed=True)
def motion_blur(
    low: float = 0, high: float = 10, steps: int = 11, *, values: Any = None, axis: str = "x"
) -> Sweep:
    """Smear images sideways (`axis="x"`) or vertically ("y"), over a distance in pixels.

    >>> iw.motion_blur(0, 6, steps=3).values.tolist()
    [0.0, 3.0, 6.0]
    """
    return Operation("motion_blur", axis=axis).over(low, high, steps, values)


@_built_in(unit="×", identity=1.0, limits=(0.01, 1), track=(0.05, 1, 0.05))
def resolution(low: float = 0.25, high: float = 1, steps: int = 16, *, values: Any = None) -> Sweep:
    """Shrink images by a factor, and enlarge them again to their size.

    >>> iw.resolution(0.5, 1, steps=3).values.tolist()
    [0.5, 0.75, 1.0]
    """
    return Operation("resolution").over(low, high, steps, values)


@_built_in(unit="×", identity=1.0, limits=(0.01, 100), track=(0.5, 2, 0.02), channels=(3,))
def white_balance(
    low: float = 0.8, high: float = 1.2, steps: int = 21, *, values: Any = None
) -> Sweep:
    """Multiply red by a factor, and divide blue by it. Above 1 is warmer.

    >>> iw.white_balance(0.9, 1.1, steps=3).values.tolist()
    [0.9, 1.0, 1.1]
    """
    return Operation("white_balance").over(low, high, steps, values)


@_built_in(unit="", identity=1.0, limits=(0.01, 100), track=(0.2, 3, 0.05))
def gamma(low: float = 0.5, high: float = 1.5, steps: int = 21, *, values: Any = None) -> Sweep:
    """Raise pixels to a power. Above 1 is darker.

    >>> iw.gamma(0.5, 1.5, steps=3).values.tolist()
    [0.5, 1.0, 1.5]
    """
    return Operation("gamma").over(low, high, steps, values)


@_built_in(unit="%", identity=0.0, limits=(0, 100), track=(0, 60, 1), seeded=True)
def occlusion(
    low: float = 0, high: float = 25, steps: int = 11, *, values: Any = None, seed: int = 0
) -> Sweep:
    """Cover that percentage of each image with a gray patch, at a place of its own.

    >>> iw.occlusion(0, 20, steps=3).values.tolist()
    [0.0, 10.0, 20.0]
    """
    return Operation("occlusion", seed=seed).over(low, high, steps, values)


# The default suite of an audit. docs/audit.md gives the reason for each range.
def camera() -> list[Sweep]:
    """Sixteen sweeps, in the ranges that an ordinary camera meets.

    The geometric ones sample bicubically and mirror their borders, so that a model is blamed as
    little as possible for blur and for black corners.

    >>> [sweep.name for sweep in iw.camera()[:2]]
    ['rotation', 'scaling']
    """
    sampling: dict[str, Any] = {"interpolation": "bicubic", "border": "reflect"}
    degrees_or_percent = [-10, -5, -2, 0, 2, 5, 10]
    vertical = translation(values=degrees_or_percent, axis="y", **sampling)
    return [
        rotation(values=degrees_or_percent, **sampling),
        scaling(values=[0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15], **sampling),
        translation(values=degrees_or_percent, **sampling),
        Sweep(vertical.fn, vertical.values, "translation_y", vertical.unit, vertical.identity),
        perspective(values=[-15, -10, -5, 0, 5, 10, 15], **sampling),
        brightness(values=[0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3]),
        contrast(values=[0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3]),
        gamma(values=[0.8, 0.9, 1, 1.1, 1.25]),
        white_balance(values=[0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15]),
        hue(values=[-10, -5, 0, 5, 10]),
        blur(values=[0, 0.4, 0.6, 0.8, 1]),
        motion_blur(values=[0, 1, 2, 3, 5]),
        resolution(values=[0.5, 0.65, 0.8, 1]),
        noise(values=[0, 0.01, 0.02, 0.03, 0.05]),
        jpeg(values=[50, 70, 85, 95]),
        occlusion(values=[0, 1, 2, 5, 10]),
    ]
