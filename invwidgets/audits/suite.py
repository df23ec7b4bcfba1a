"""The sweeps of an audit: checking them, and finding those that cannot apply to the images."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import torch

from invwidgets.checks.images import CheckedImages
from invwidgets.features.reader import FeatureReader
from invwidgets.runtime.hashing import content_key, digest
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.camera import camera
from invwidgets.transforms.sweep import Sweep, Untransformed, axis_of, check_sweep, factors_of

MAX_SWEEPS = 200


def checked_suite(sweeps: Any, layout: object) -> list[Sweep]:
    """The sweeps of the argument `sweeps`, each under a name of its own."""
    if sweeps is None and layout == "raw":
        raise ValueError('The default suite needs images. With layout="raw", pass your own sweeps.')
    if sweeps is None:
        return camera()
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
    """Stands for a sweep's transform and values in any kernel; empty if that cannot be known."""
    parts: list[object] = []
    for factor in factors_of(sweep):
        is_operation = isinstance(factor.fn, Operation)
        transform = content_key(factor.fn) if not is_operation else _settings(factor.fn)
        if transform is None:
            return ""
        identity = None if factor.identity is None else float(factor.identity)
        parts.append((transform, factor.values.astype(float).tolist(), identity))
    return digest(parts)


def why_inapplicable(sweep: Sweep, images: CheckedImages) -> str:
    """A sentence on why a sweep of nothing but color cannot apply to the images; else empty."""
    reasons = [_why_no_color(factor, images) for factor in factors_of(sweep)]
    return reasons[0] if all(reasons) else ""


def has_own_reference(sweep: Sweep, reader: FeatureReader) -> bool:
    """Whether the identity of `sweep` changes images, as a common crop does."""
    pixels = reader.inputs.pixels(reader.trial_indices)
    plain, own = (reader.inputs.transformed(pixels, sweep, at) for at in (None, sweep.identity))
    return plain.shape != own.shape or not torch.allclose(
        plain.double(), own.double(), 0, 1e-6, equal_nan=True
    )


def _why_no_color(sweep: Sweep, images: CheckedImages) -> str:
    if images.data.raw or not (isinstance(sweep.fn, Operation) and sweep.fn.kind.channels):
        return ""
    inputs, value = images.reader.inputs, sweep.values[axis_of(sweep).changing][0].item()
    bands, channels = inputs.frame.shape[0], sweep.fn.kind.channels
    if bands not in (1, *channels):
        return f"The images have {bands} bands, and no red, green and blue."
    changes = (inputs.changes_pixels(images.indices[span], sweep, value) for span in images.spans())
    return "" if bands in channels and any(changes) else "The images are gray."


def _settings(operation: Any) -> list[object]:
    """The settings of a built-in transform, with numbers of any type alike."""
    span = operation.span and tuple(map(float, operation.span))
    return list(replace(operation, fill=float(operation.fill), span=span).to_settings().values())


def _named(sweep: Sweep, name: str) -> Sweep:
    renamed = copy(sweep)
    vars(renamed).update(name=name, _axis=replace(axis_of(sweep), name=name))
    return renamed
