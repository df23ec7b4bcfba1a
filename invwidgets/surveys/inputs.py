"""What all models of a survey share, and the key that says whether a folder's results are of it.

That key reads "3 options=HASH sweep=HASH images=HASH code=HASH baseline=HASH", so that a refusal
can name the part that differs. A model has a key of its own; see `SurveyInputs.key_of`.
"""

import os
import uuid
from collections.abc import Mapping
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invwidgets.audits.api import checked_baseline
from invwidgets.data.dataset import Dataset
from invwidgets.data.images import ImageSet
from invwidgets.data.sampling import default_count, order_of, shuffled, take
from invwidgets.models.adapters import adapt, source_key
from invwidgets.options import CheckOptions, FitOptions, StudyOptions, select
from invwidgets.runtime.hashing import content_digest, digest, function_key
from invwidgets.scores.baseline import data_key
from invwidgets.scores.check import check_size
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.suite import checked_suite, key_of
from invwidgets.study import given_task, read_data, sample_size
from invwidgets.surveys.candidates import Candidate
from invwidgets.surveys.worker import SharedInputs
from invwidgets.transforms.sweep import Sweep, is_built_in
from invwidgets.validation import Array

KEY_VERSION = "3"
# Of more photos than this, the key reads only those that an analysis can come to take.
MAX_PHOTOS_HASHED = 10_000

# These change how the work is done and not its outcome, or have a part of the key to themselves.
_NOT_IN_THE_OPTIONS = (
    "by",
    "cache",
    "cache_key",
    "device",
    "groups",
    "preprocess",
    "score",
    "task",
)
_DIFFERENCES = {
    "options": "other options",
    "sweep": "another sweep",
    "images": "other images: a photo or a label was edited, added or removed",
    "code": "other code: the sweep's function, preprocess or the score has changed",
    "baseline": "another baseline",
}


class SurveyInputs:
    """The checked inputs of a survey. Making it refuses what would fail for every model.

    Args:
        sweep: One, under which each model is analyzed; or else the suite of the audits.

    Attributes:
        key: It does not depend on where the images lie.
        is_vouched: Whether all that the models share is known, or has a `cache_key`.
    """

    def __init__(self, data: Any, sweep: Any, given: Mapping[str, Any], max_drop: float) -> None:
        options, is_audit = select(StudyOptions, given), not isinstance(sweep, Sweep)
        _refuse_misplaced(given, is_audit)
        dataset, task = read_data(data, options), given_task(options)
        count, baseline = (
            sample_size(None, dataset, options),
            checked_baseline(given.get("baseline")),
        )
        sweeps = checked_suite(sweep, dataset) if is_audit else [sweep]
        asked: CheckOptions | FitOptions
        if is_audit:
            given = {**given, "max_drop": max_drop}
            asked, order = select(CheckOptions, given), order_of(dataset, options.seed)
            check_size(count, sum(map(len, sweeps)))
        else:
            asked = select(FitOptions, given)
            order = order_of(dataset, options.seed, asked.holdout)
            take(order, dataset.labels, options.samples or len(order), asked.holdout)
        most = max(MAX_PHOTOS_HASHED, options.samples or default_count(dataset, 0))
        used = np.union1d(order.indices[:most], shuffled(order, count, options.seed)[:most])
        has_slices = is_audit and (
            dataset.labels or dataset.slicings or dataset.targets is not None
        )
        if options.skip_broken or has_slices or (task and task.name == "verification"):
            used = order.indices

        functions = [options.preprocess, options.score, task and task.output]
        parts: dict[str, Any] = {
            "options": _changed(options) | _changed(asked) | {"task": task and task.name},
            "sweep": [(each.name, each.unit, each.values.astype(float)) for each in sweeps],
            "images": _data_key(dataset, used),
            "code": [function_key(each) if callable(each) else each for each in functions],
            "baseline": _baseline_key(baseline),
        }
        parts["options"] |= task.settings if task and options.score is None else {}
        for each in sweeps:
            parts["sweep" if is_built_in(each) else "code"].append(key_of(each))
        self._parts = {name: f"{name}={content_digest(part)}" for name, part in parts.items()}
        self.key = " ".join([KEY_VERSION, *self._parts.values()])
        is_known = not any(map(callable, functions)) and all(map(is_built_in, sweeps))
        is_known &= (
            baseline is None or isinstance(baseline, AuditFindings) or bool(source_key(baseline))
        )
        self._cache_key = options.cache_key
        self._shared_code = None if is_known else options.cache_key
        self.is_vouched = is_known or options.cache_key is not None
        is_path = isinstance(data, str | os.PathLike)
        self.for_workers = SharedInputs(
            run=uuid.uuid4().hex,
            data=Path(data).expanduser().resolve() if is_path else dataset,
            sweep=sweeps if is_audit else sweep,
            options={"cache": False, **given, "progress": False},
        )

    def difference(self, stored: str) -> str | None:
        """In words, how the inputs of a `stored` key differ from these; None if they do not."""
        differing = (name for name, part in self._parts.items() if part not in stored.split())
        return next(map(_DIFFERENCES.get, differing), None)

    def key_of(self, candidate: Candidate) -> str:
        """Stands for all that a model's result rests on beside `key`; empty if it is unknown."""
        key = candidate.key(self._cache_key) if self.is_vouched else ""
        return key and digest(key, self._shared_code)


def _refuse_misplaced(given: Mapping[str, Any], is_audit: bool) -> None:
    shared = {each.name for each in fields(StudyOptions)}
    own = {each.name for each in fields(CheckOptions if is_audit else FitOptions)}
    for name in given.keys() - shared - own - ({"baseline"} if is_audit else set()):
        cure = "an analysis. To audit each model, pass a list of sweeps"
        if is_audit:
            cure = "an audit. To analyze each model, pass a single sweep"
        raise TypeError(f"{name}= does not apply to {cure}.")


def _changed(options: Any) -> dict[str, Any]:
    """The options that differ from their defaults, so that a new one changes no key."""
    values = ((each.name, getattr(options, each.name), each.default) for each in fields(options))
    return {
        name: _canonical(value)
        for name, value, default in values
        if name not in _NOT_IN_THE_OPTIONS and _canonical(value) != _canonical(default)
    }


def _data_key(data: Dataset, used: Array) -> list[object]:
    if isinstance(data.items, np.ndarray):
        used = np.arange(len(data))
    elif isinstance(data, ImageSet):
        used = np.union1d(used, data.inspected_indices())
    paths = [name.replace("\\", "/").split("/") for name in data.names or ()]
    levels = zip(*paths, strict=False)
    shared_folders = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    labels = data.labels and (data.labels.names, data.labels.classes.tolist(), data.labels.codes)
    relative_names = digest([path[shared_folders:] for path in paths])
    return [
        len(data),
        data_key(data, used),
        relative_names,
        labels,
        digest(data.groups),
        *map(vars, data.slicings),
    ]


def _baseline_key(baseline: Any) -> object:
    """An audit's scores, or a model's source, or else its weights."""
    if isinstance(baseline, AuditFindings):
        return [baseline.reference, *(r.findings.table.swept for r in baseline.rows if r.findings)]
    return baseline is not None and (
        source_key(baseline) or adapt(baseline, torch.device("cpu")).key
    )


def _canonical(value: Any) -> Any:
    """`value` in Python's own lists and numbers, so that 1.0 and (1, 2) equal 1 and [1, 2]."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return [_canonical(item) for item in value.items()]
    if isinstance(value, list | tuple | range):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=repr)
    return int(value) if isinstance(value, float) and value.is_integer() else value
