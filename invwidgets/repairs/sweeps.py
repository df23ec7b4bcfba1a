"""The sweeps of a repair: several as one, and each with its other border."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.conditions import Condition, condition_at
from invwidgets.transforms.sweep import Sweep, axis_of, check_sweep
from invwidgets.views.cards import Steps

_OTHER_BORDER = {"fill": "reflect", "reflect": "fill"}
_BORDER_WORDS = {"fill": "filled", "reflect": "mirrored", "crop": "cropped"}


@dataclass(frozen=True)
class _InTurn:
    """The transform of a sweep whose values number those of several sweeps, one after the other."""

    steps: tuple[tuple[Sweep, float], ...]

    def __call__(self, images: Tensor, step: int) -> Tensor:
        sweep, value = self.steps[step]
        return sweep.fn(images, value)

    def condition_at(self, step: int) -> Condition | None:
        return condition_at(*self.steps[step])


def checked_sweeps(name: str, sweeps: object) -> tuple[Sweep, ...]:
    """The argument called `name`, if it is a list of sweeps."""
    if not isinstance(sweeps, list | tuple):
        raise TypeError(f"{name} must be a list of sweeps, such as iw.camera(), not {sweeps!r}.")
    return tuple(check_sweep(each, joint=True) for each in sweeps)


def in_turn(sweeps: Sequence[Sweep]) -> Sweep:
    """One sweep through the values of all `sweeps`. Its reference is the untransformed images."""
    if len(sweeps) == 1:
        return sweeps[0]
    steps = tuple((sweep, value) for sweep in sweeps for value in sweep.values.tolist())
    return Sweep(_InTurn(steps), np.arange(len(steps)), ", ".join(each.name for each in sweeps))


def steps_of(sweeps: Sequence[Sweep]) -> Steps:
    """The axis along `in_turn(sweeps)`."""
    if len(sweeps) == 1:
        return Steps.of(axis_of(sweeps[0]))
    names = [f"{each.name} {label}" for each in sweeps for label in axis_of(each).value_labels]
    ends = np.cumsum([len(each) for each in sweeps]).tolist()
    ticks = [(end - 1 - len(each) // 2, each.name) for each, end in zip(sweeps, ends, strict=True)]
    return Steps("each transform along its values", names, ticks)


def with_other_border(sweep: Sweep) -> Sweep | None:
    """`sweep` with mirrored borders in place of filled ones, or the reverse; else None."""
    geometry = geometry_of(sweep)
    if geometry is None or geometry.border not in _OTHER_BORDER:
        return None
    other = replace(geometry, border=_OTHER_BORDER[geometry.border])
    return Sweep(other, sweep.values, sweep.name, sweep.unit, sweep.identity)


def border_of(sweep: Sweep) -> str:
    """The border of `sweep` in a word, such as "mirrored"; empty if it has none."""
    geometry = geometry_of(sweep)
    return _BORDER_WORDS[geometry.border] if geometry else ""
