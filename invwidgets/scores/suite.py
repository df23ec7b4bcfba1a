"""The sweeps of an audit: checking them, and finding those that cannot apply to the images."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from invwidgets.data.dataset import Dataset
from invwidgets.features.reader import FeatureReader
from invwidgets.modalities.images import GRAY
from invwidgets.runtime.hashing import digest, function_key
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.libraries import LibraryOperations
from invwidgets.transforms.sweep import Sweep, Untransformed, axis_of, check_sweep, factors_of

MAX_SWEEPS = 200


def checked_suite(sweeps: Any, data: Dataset) -> list[Sweep]:
    """The sweeps of the argument `sweeps`, each under a name of its own."""
    if sweeps is None and not (sweeps := data.default_suite()):
        raise ValueError('The default suite needs images. With layout="raw", pass your own sweeps.')
    if isinstance(sweeps, Mapping):
        sweeps = [_named(check_sweep(each, joint=True), str(name)) for name, each in sweeps.items()]
    is_list = isinstance(sweeps, Iterable) and not isinstance(sweeps, str)
    suite = [check_sweep(each, joint=True) for each in (sweeps if is_list else [sweeps])]
    if not 0 < len(suite) <= MAX_SWEEPS:
        raise ValueError(
            f"There are {len(suite):,} sweeps. Give from 1 to {MAX_SWEEPS}, or None for camera()."
        )
    name, count = Counter(each.name for each in [Untransformed(), *suite]).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"Two rows would have the name {name!r}. Pass a dict from names to sweeps, with a name "
            "of its own for each."
        )
    return suite


def key_of(sweep: Sweep) -> str:
    """Tells a sweep's transform and values from another's, in any kernel; else empty."""
    parts: list[object] = []
    if conditions_of(sweep):
        return ""
    for factor in factors_of(sweep):
        fn: Any = factor.fn.make if isinstance(factor.fn, LibraryOperations) else factor.fn
        transform = _settings(fn) if isinstance(fn, Operation) else function_key(fn)
        if not transform:
            return ""
        identity = None if factor.identity is None else float(factor.identity)
        parts.append((transform, factor.values.astype(float).tolist(), identity))
    return digest(parts)


def why_inapplicable(sweep: Sweep, items: ScoredItems) -> str:
    """A sentence on why a sweep of nothing but color cannot apply to the images; else empty."""
    reasons = [_why_no_color(factor, items) for factor in factors_of(sweep)]
    return reasons[0] if all(reasons) else ""


def has_own_reference(sweep: Sweep, reader: FeatureReader) -> bool:
    """Whether the identity of `sweep` changes images, as a common crop does."""
    inputs = reader.inputs
    return inputs.differ(inputs.load(reader.trial_indices), sweep, None, sweep.identity)


def _why_no_color(sweep: Sweep, items: ScoredItems) -> str:
    if not (isinstance(sweep.fn, Operation) and sweep.fn.kind.channels):
        return ""
    inputs, value = items.inputs, sweep.values[axis_of(sweep).changing][0].item()
    changes = (inputs.changes(items.indices[rows], sweep, value) for rows in items.spans())
    return inputs.why_inapplicable(sweep) or ("" if any(changes) else GRAY)


def _settings(operation: Any) -> list[object]:
    """The settings of a built-in transform, with numbers of any type alike."""
    span = operation.span and tuple(map(float, operation.span))
    return list(replace(operation, fill=float(operation.fill), span=span).to_settings().values())


def _named(sweep: Sweep, name: str) -> Sweep:
    renamed = copy(sweep)
    vars(renamed).update(name=name, _axis=replace(axis_of(sweep), name=name))
    return renamed
