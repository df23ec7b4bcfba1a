"""A sweep: one transform at an ordered list of values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.runtime.limits import check_steps
from invwidgets.validation import Array, finite, read_only, real, whole

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Axis:
    """A sweep without its function: what a picture needs to label it."""

    name: str
    unit: str
    values: Array
    identity: float | None
    words: tuple[str, ...] = ()  # for each value, if a number would not say it
    factors: tuple[Axis, ...] = ()  # of a joint sweep, whose own values number the grid's cells

    @property
    def shape(self) -> tuple[int, ...]:
        """How many values there are, along each factor of a joint sweep."""
        return tuple(len(each.values) for each in self.factors or [self])

    @property
    def changing(self) -> Array:
        """Whether each value is another than the identity, (τ,)."""
        return self.values != (np.nan if self.identity is None else self.identity)

    @property
    def ends(self) -> list[int]:
        """The first and the last step; of a joint sweep, the corners of its grid."""
        corners = np.ix_(*([0, -1] for _ in self.shape))
        return np.arange(len(self.values)).reshape(self.shape)[corners].ravel().tolist()

    @property
    def label(self) -> str:
        """The transform's name with its unit, such as "rotation (°)"."""
        return f"{self.name} ({self.unit.strip()})" if self.unit else self.name

    @cached_property
    def value_labels(self) -> list[str]:
        """The values as text, with no more digits than tell them apart."""
        if self.factors:
            return list(map(", ".join, product(*(each.value_labels for each in self.factors))))
        if self.words:
            return list(self.words)
        digits = 3
        while len({f"{value:.{digits}g}" for value in self.values}) < len(self.values):
            digits += 1
        rounded = (float(f"{value:.{digits}g}") for value in self.values)
        return [f"{value:.{max(digits, 6)}g}".replace("-", "−") + self.unit for value in rounded]

    def number(self, step: int) -> str:
        """The value at `step` as text, without the unit."""
        return self.value_labels[step].removesuffix(self.unit)

    def step(self, value: float | None) -> int:
        """The index of `value`; for None, of the value nearest to the identity."""
        wanted = (self.identity or 0) if value is None else real("value", value)
        step = int(np.abs(self.values - wanted).argmin())
        if value is not None and not np.isclose(self.values[step], wanted, 1e-9, 0):
            raise ValueError(
                f"{self.name} has no value {wanted:g}. The nearest is {self.values[step].item()}."
            )
        return step


@dataclass(frozen=True, eq=False, init=False)
class Sweep:
    """A transform and the values at which to apply it.

    Args:
        fn: `fn(images, value) -> images`. Images are float32 tensors in [0, 1], of shape
            (n, channels, height, width). It is called on batches and must be deterministic.
        values: (τ,) rising or falling numbers. Integers reach `fn` as integers.
        name: The axis label; by default the name of `fn`.
        unit: Written after each value, such as "°".
        identity: The value at which `fn` leaves images as they are, if there is one.
    """

    fn: Callable[[Tensor, Any], Tensor]
    values: Array
    name: str
    unit: str
    identity: float | None

    def __init__(
        self,
        fn: Callable[[Tensor, Any], Tensor],
        values: Any,
        name: str | None = None,
        unit: str = "",
        identity: float | None = None,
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
            fn=fn, values=check_values(values), name=str(name), unit=str(unit), identity=identity
        )

    @staticmethod
    def of(
        make: Callable[[Any], Any],
        values: Any,
        name: str | None = None,
        unit: str = "",
        identity: float | None = None,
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
        return Sweep(operations, values, kind if name is None else name, unit, identity)

    def __len__(self) -> int:
        return len(self.values)

    def __mul__(self, other: Sweep) -> Sweep:
        """The joint sweep: both transforms, at every pair of their values."""
        from invwidgets.transforms.joint import JointSweep

        return JointSweep(self, other) if isinstance(other, Sweep) else NotImplemented

    @cached_property
    def _axis(self) -> Axis:
        words = getattr(getattr(self.fn, "kind", None), "words", ())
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


def _unchanged(images: Tensor, _: float) -> Tensor:
    return images


def axis_of(sweep: Sweep) -> Axis:
    """The name, unit, values and identity of `sweep` as one object, for labelling."""
    return sweep._axis


def check_sweep(sweep: object, joint: bool = False) -> Sweep:
    """Return `sweep` if it is a `Sweep`. A joint one is refused unless `joint` allows it."""
    if not isinstance(sweep, Sweep):
        raise TypeError(
            f"sweep must be a Sweep, not {sweep!r}. Make one with rotation(-15, 15), "
            "brightness(), scaling() or Sweep(fn, values)."
        )
    if axis_of(sweep).factors and not joint:
        raise ValueError(
            f"{sweep.name} is a joint sweep, which only check() and audit() take. Give one of its "
            "factors."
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
