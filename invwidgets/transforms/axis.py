"""The values of a sweep, as a picture or a sentence labels them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from invwidgets.validation import Array, real

_TICK_LETTERS = 56  # that all named ticks of an axis have room for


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
    def has_range(self) -> bool:
        """Whether the values lie along a line, as those of a grid or of named conditions do not."""
        return not self.factors and len(self.words) <= 2

    @property
    def ends(self) -> list[int]:
        """The first and the last step; the corners of a grid; or all of some named conditions."""
        if self.words:
            return list(range(len(self.values)))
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
        """The value at `step` as text, without the unit. A long name is cut to fit a tick."""
        text = self.value_labels[step].removesuffix(self.unit)
        room = max(9, _TICK_LETTERS // len(self.values))
        if not self.words or len(text) <= room:
            return text
        return "as it is" if text == "untransformed" else f"{text[: room - 2].rstrip()}…"

    def step(self, value: float | None) -> int:
        """The index of `value`; for None, of the value nearest to the identity."""
        wanted = (self.identity or 0) if value is None else real("value", value)
        step = int(np.abs(self.values - wanted).argmin())
        if value is not None and not np.isclose(self.values[step], wanted, 1e-9, 0):
            raise ValueError(
                f"{self.name} has no value {wanted:g}. The nearest is {self.values[step].item()}."
            )
        return step
