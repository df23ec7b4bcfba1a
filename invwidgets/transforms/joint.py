"""Joint sweeps, which apply several transforms at every combination of their values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.runtime.limits import MAX_STEPS
from invwidgets.transforms.builtin import Operation, Warp
from invwidgets.transforms.sweep import Axis, Sweep, axis_of

if TYPE_CHECKING:
    from torch import Tensor

# The identity of a grid that has no cell in which every factor is at its own.
_OFF_THE_GRID = -1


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
                images = images if value is None else torch.as_tensor(factor.fn(images, value))
            elif warp:
                images, warp = move(images, warp), None
        return images


class JointSweep(Sweep):
    """Make one with `*`. Its own values number the cells of its grid."""

    def __init__(self, first: Sweep, second: Sweep) -> None:
        factors = (*factors_of(first), *factors_of(second))
        name, shape = " × ".join(each.name for each in factors), list(map(len, factors))
        if (cells := math.prod(shape)) > MAX_STEPS:
            raise ValueError(
                f"The grid of {name} has {cells:,} cells, and the limit is {MAX_STEPS:,}. Lower "
                "each factor's steps=; 7 by 5 draws a clear picture."
            )
        samplings = {
            (each.fn.border, each.fn.fill, each.fn.interpolation)
            for each in factors
            if isinstance(each.fn, Operation) and each.fn.kind.geometric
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
    return all(isinstance(each.fn, Operation) for each in factors_of(sweep))


def warp_at(sweep: Sweep, value: float | None) -> Warp | None:
    """How the built-in transforms in `sweep` move pixels at `value`; None if they move none."""
    if value is not None and isinstance(sweep.fn, JointTransform):
        return sweep.fn.warp_at(value)
    if value is not None and isinstance(sweep.fn, Operation) and _moves_pixels(sweep):
        return Warp((sweep.fn,), (float(value),))
    return None


def _moves_pixels(sweep: Sweep) -> bool:
    return isinstance(sweep.fn, Operation) and (sweep.fn.kind.geometric or sweep.fn.kind.mirrors)
