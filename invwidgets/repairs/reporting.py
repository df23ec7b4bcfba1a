"""What any repair is reported on: which transforms, and which of the user's test images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from invwidgets.data.sampling import Sample, order_of
from invwidgets.features.reader import FeatureReader
from invwidgets.repairs.inputs import FEWEST_HELD_OUT, RepairInputs
from invwidgets.repairs.sweeps import with_other_border
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

# The other transforms are tried on at most this many images, or fewer for a backbone.
_IMAGES_ELSEWHERE, _IMAGES_ELSEWHERE_FOR_A_BACKBONE = 500, 100


@dataclass(frozen=True, eq=False)
class Condition:
    """Some values of one transform, on the first `count` test images."""

    role: Literal["untransformed", "repaired", "other border", "elsewhere"]
    sweep: Sweep
    values: list[float | None]
    count: int


def conditions_of_report(
    inputs: RepairInputs, reader: FeatureReader, count: int
) -> Iterator[Condition]:
    """For `count` images: untransformed, then the repair's sweeps, and then all others."""
    yield Condition("untransformed", inputs.sweep, [inputs.sweep.identity], count)
    for sweep in inputs.sweeps:
        yield Condition("repaired", sweep, sweep.values.tolist(), count)
    for sweep in filter(None, map(with_other_border, inputs.sweeps)):
        yield Condition("other border", sweep, sweep.values.tolist(), count)
    is_large, modality = reader.extractor.is_large, reader.inputs
    count = min(count, _IMAGES_ELSEWHERE_FOR_A_BACKBONE if is_large else _IMAGES_ELSEWHERE)
    repaired = {each.name for each in inputs.sweeps}
    usual = (s for s in modality.data.default_suite() if not modality.why_inapplicable(s))
    for sweep in usual if inputs.suite is None else inputs.suite:
        axis = axis_of(sweep)
        ends = [sweep.values[step].item() for step in set(axis.ends) if axis.changing[step]]
        if sweep.name not in repaired:
            yield Condition("elsewhere", sweep, sorted(ends), count)


def unseen_part(
    inputs: RepairInputs, sweep: Sweep, seen: Array
) -> tuple[FeatureReader, Sample, tuple[str, ...]]:
    """A reader of the user's test images, those that can be read and are not `seen`, and notes."""
    assert inputs.test is not None
    order = order_of(inputs.test, 0)
    reader = replace(inputs.study, data=inputs.test, order=order).reader(sweep, inputs.cache)
    positions, notes = reader.inputs.readable(order.indices, len(order))
    order = order.part(positions)
    is_seen = reader.inputs.among(order.indices, seen)
    if is_seen.any():
        notes += (
            f"{is_seen.sum():,} of the test images are left out, since a repair has seen them.",
        )
    order = order.part(np.flatnonzero(~is_seen))
    if len(order) < FEWEST_HELD_OUT:
        raise ValueError(
            f"Only {len(order)} test images are left, and {FEWEST_HELD_OUT} are needed. Give "
            f"test= more, which are not among the data. {' '.join(notes)}".strip()
        )
    return reader, order, notes
