"""Sweeps: one transform at an ordered list of values, or several at every combination."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.runtime.limits import MAX_STEPS, check_steps
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.settings import OperationSettings, Warp
from invwidgets.validation import Array, finite, read_only, real, whole

if TYPE_CHECKING:
    from torch import Tensor

# The identity of a grid that has no cell in which every factor is at its own.
_OFF_THE_GRID = -1


@dataclass(frozen=True, eq=False, init=False)
class Sweep:
    """A transform and the values at which to apply it.

    >>> haze = iw.Sweep(lambda x, value: x + value * (1 - x), [0, 0.5], "haze", identity=0)
    >>> iw.check("no-augmentation", sweep=haze).label
    'outside'

    Args:
        fn: `fn(images, value) -> images`. Images are float32 tensors in [0, 1], of shape
            (n, channels, height, width). With layout="raw" they are the items as given, as a
            tensor or a list. It is called on batches and must be deterministic.
        values: (τ,) rising or falling numbers. Integers reach `fn` as integers.
        name: The axis label; by default the name of `fn`.
        unit: Written after each value, such as "°".
        identity: The value at which `fn` leaves images as they are, if there is one.
        moves_pixels: Whether things end up elsewhere in the image. Masks cannot follow that, so a
            segmenter's check refuses it. None has it measured.
    """

    fn: Callable[[Any, Any], Any]
    values: Array
    name: str
    unit: str
    identity: float | None
    moves_pixels: bool | None = None

    def __init__(
        self,
        fn: Callable[[Any, Any], Any],
        values: Any,
        name: str | None = None,
        unit: str = "",
        identity: float | None = None,
        *,
        moves_pixels: bool | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function (images, value) -> images, not {fn!r}.")
        if identity is not None:
            real("identity", identity)
        if isinstance(values, list | tuple | range) or np.ndim(values) == 1:
            check_steps(len(values))
        if name is None:
            name = getattr(fn, "__name__", "").replace("<lambda>", "") or "transform"
        vars(self).update(
            fn=fn,
            values=check_values(values),
            name=str(name),
            unit=str(unit),
            identity=identity,
            moves_pixels=moves_pixels,
        )

    @staticmethod
    def of(
        make: Callable[[Any], Any],
        values: Any,
        name: str | None = None,
        unit: str = "",
        identity: float | None = None,
        *,
        moves_pixels: bool | None = None,
    ) -> Sweep:
        """A sweep of the Albumentations, torchvision or Kornia operations that `make(value)` gives.

        A random operation gets a seed of its own for each image. At `identity` none is made, and
        the images stay as they are. By default the name is that of the operation's class.
        """
        from invwidgets.transforms.libraries import LibraryOperations

        if not callable(make):
            raise TypeError(f"make must be a function from a value to an operation, not {make!r}.")
        operations = LibraryOperations(make, identity)
        value = next(each for each in check_values(values).tolist() if each != identity)
        kind = type(operations.at(value)).__name__
        return Sweep(
            operations,
            values,
            kind if name is None else name,
            unit,
            identity,
            moves_pixels=moves_pixels,
        )

    def __len__(self) -> int:
        return len(self.values)

    def __mul__(self, other: Sweep) -> Sweep:
        """The joint sweep: both transforms, at every pair of their values."""
        return JointSweep(self, other) if isinstance(other, Sweep) else NotImplemented

    @cached_property
    def _axis(self) -> Axis:
        is_real = hasattr(self.fn, "condition_at")
        words = getattr(self.fn if is_real else getattr(self.fn, "kind", None), "words", ())
        words = tuple(words[int(value)] for value in self.values) if words else ()
        return Axis(self.name, self.unit, self.values, self.identity, words)

    def __repr__(self) -> str:
        low, high = (f"{value:g}{self.unit}" for value in self.values[[0, -1]])
        return f"<Sweep: {self.name} from {low} to {high} in {len(self)} steps>"


class Untransformed(Sweep):
    """The images as they are, for where a sweep is expected."""

    def __init__(self) -> None:
        values = read_only(np.zeros(1))
        vars(self).update(fn=_unchanged, values=values, name="untransformed", unit="", identity=0)
        vars(self)["_axis"] = Axis(self.name, "", values, 0, ("no transform",))


@dataclass(frozen=True, eq=False)
class JointTransform:
    """Applies each factor in turn. Those that move pixels make one warp, where the first stands.

    Its value is the number of a cell of the grid, in which the last factor changes fastest.
    """

    factors: tuple[Sweep, ...]

    def values_at(self, cell: float) -> list[float | None]:
        """Each factor's value in a `cell`; None for one that is not applied."""
        if cell == _OFF_THE_GRID:
            return [factor.identity for factor in self.factors]
        steps = np.unravel_index(int(cell), list(map(len, self.factors)))
        return [each.values[step].item() for each, step in zip(self.factors, steps, strict=True)]

    def warp_at(self, cell: float) -> Warp | None:
        """How pixels move in a `cell`; None if no factor is a built-in one that moves them."""
        moving = [
            (factor.fn, float(value))
            for factor, value in zip(self.factors, self.values_at(cell), strict=True)
            if _moves_pixels(factor) and value is not None
        ]
        return Warp(*zip(*moving, strict=True)) if moving else None

    def __call__(self, images: Tensor, cell: float) -> Tensor:
        import torch

        from invwidgets.transforms.geometric import move

        warp = self.warp_at(cell)
        for factor, value in zip(self.factors, self.values_at(cell), strict=True):
            if not _moves_pixels(factor):
                images = images if value is None else factor.fn(images, value)
                images = torch.as_tensor(images) if isinstance(images, np.ndarray) else images
            elif warp:
                images, warp = move(images, warp), None
        return images


class JointSweep(Sweep):
    """Make one with `*`. Its own values number the cells of its grid."""

    def __init__(self, first: Sweep, second: Sweep) -> None:
        factors = (*factors_of(first), *factors_of(second))
        if any(hasattr(each.fn, "condition_at") for each in factors):
            raise TypeError("Real conditions cannot be part of a joint sweep. Audit the two apart.")
        name, shape = " × ".join(each.name for each in factors), list(map(len, factors))
        if (cells := math.prod(shape)) > MAX_STEPS:
            raise ValueError(
                f"The grid of {name} has {cells:,} cells, and the limit is {MAX_STEPS:,}. Lower "
                "each factor's steps=; 7 by 5 draws a clear picture."
            )
        transforms: list[object] = [each.fn for each in factors]
        samplings = {
            (each.border, each.fill, each.interpolation)
            for each in transforms
            if isinstance(each, OperationSettings) and each.kind.geometric
        }
        if len(samplings) > 1:
            raise ValueError(
                f"The factors of {name} make one warp, so give them the same border, fill and "
                "interpolation."
            )
        steps = [np.flatnonzero(~axis_of(each).changing) for each in factors]
        identity = _OFF_THE_GRID
        if all(map(len, steps)):
            identity = np.ravel_multi_index(tuple(steps), shape).item()
        super().__init__(JointTransform(factors), range(cells), name, "", identity)

    @cached_property
    def _axis(self) -> Axis:
        factors = tuple(map(axis_of, factors_of(self)))
        return Axis(self.name, self.unit, self.values, self.identity, factors=factors)

    def __repr__(self) -> str:
        return " * ".join(map(repr, factors_of(self)))


def factors_of(sweep: Sweep) -> tuple[Sweep, ...]:
    """The factors of a joint sweep; any other is its own."""
    return sweep.fn.factors if isinstance(sweep.fn, JointTransform) else (sweep,)


def is_built_in(sweep: Sweep) -> bool:
    """Whether `sweep` runs no function of the user's."""
    return all(isinstance(each.fn, OperationSettings) for each in factors_of(sweep))


def warp_at(sweep: Sweep, value: float | None) -> Warp | None:
    """How the built-in transforms in `sweep` move pixels at `value`; None if they move none."""
    if value is not None and isinstance(sweep.fn, JointTransform):
        return sweep.fn.warp_at(value)
    if value is not None and isinstance(sweep.fn, OperationSettings) and _moves_pixels(sweep):
        return Warp((sweep.fn,), (float(value),))
    return None


def _moves_pixels(sweep: Sweep) -> bool:
    return isinstance(sweep.fn, OperationSettings) and (
        sweep.fn.kind.geometric or sweep.fn.kind.mirrors
    )


def _unchanged(images: Tensor, _: float) -> Tensor:
    return images


def axis_of(sweep: Sweep) -> Axis:
    """The name, unit, values and identity of `sweep` as one object, for labelling."""
    return sweep._axis


def check_sweep(sweep: object, joint: bool = False) -> Sweep:
    """Return `sweep` if it is a `Sweep`. A joint one is refused unless `joint` allows it."""
    if isinstance(sweep, list | tuple) and any(isinstance(each, Sweep) for each in sweep):
        raise TypeError("sweep must be a Sweep, and not a list. To test several, call audit().")
    if isinstance(sweep, dict) and not any(isinstance(each, Sweep) for each in sweep.values()):
        raise TypeError("sweep must be a Sweep. For real photos, pass this dict to conditions().")
    if not isinstance(sweep, Sweep):
        raise TypeError(
            f"sweep must be a Sweep, not {sweep!r}. Make one with rotation(-15, 15), "
            "brightness(), scaling() or Sweep(fn, values)."
        )
    if axis_of(sweep).factors and not joint:
        raise ValueError(
            f"{sweep.name} is a joint sweep, which only check(), audit() and the list of a "
            "repair's sweeps take. Give one of its factors."
        )
    return sweep


def check_values(values: Any) -> Array:
    """A private copy of a sweep's values, which must be at least two, in order."""
    array = finite("values of the sweep", values)
    if array.ndim != 1 or len(array) < 2:
        raise ValueError(
            f"A sweep needs a flat list of at least 2 values, but got shape {array.shape}."
        )
    array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
    gaps = np.diff(array)
    if not ((gaps > 0).all() or (gaps < 0).all()):
        raise ValueError("The values of a sweep must rise or fall. Sort them and drop repeats.")
    return read_only(array)


def spaced(low: float, high: float, steps: int) -> Array:
    """`steps` evenly spaced values from `low` to `high`."""
    low, high = real("The low end of the range", low), real("The high end of the range", high)
    if low > high:
        raise ValueError(f"The range {low:g} to {high:g} is reversed. Use {high:g} to {low:g}.")
    if low == high:
        raise ValueError(f"The range {low:g} to {high:g} is empty. Give a low end below the high.")
    # Rounding makes a value that two ranges share the same float, so its features are reused.
    digits = 11 - int(np.floor(np.log10(high - low)))
    values = np.linspace(low, high, check_steps(whole("steps", steps, 2)))
    return np.array([round(value, digits) + 0.0 for value in values.tolist()])
