"""What all models of a survey share: the images, the sweep and the options."""

import inspect
import os
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from invwidgets.api import analyze
from invwidgets.audits.api import audit_arguments
from invwidgets.checks.api import check
from invwidgets.checks.inputs import CheckInputs
from invwidgets.data.dataset import ImageSet
from invwidgets.data.loading import expected_for, load_images
from invwidgets.data.sampling import default_count, order_of, take
from invwidgets.options import ExtractionOptions, FitOptions, select
from invwidgets.surveys import keys, keys_v1
from invwidgets.surveys.candidates import Candidate
from invwidgets.surveys.worker import SharedInputs
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

# Of more photos than this, the key reads only those that an analysis can come to take.
MAX_PHOTOS_HASHED = 10_000

# The images, the indices of those that may be taken, and the options that are not the defaults.
_Checked: TypeAlias = tuple[ImageSet, Array, dict[str, Any]]


class SurveyInputs:
    """The checked inputs of a survey. Making it refuses what would fail for every model."""

    def __init__(self, data: Any, sweep: Sweep | list[Sweep], options: Mapping[str, Any]) -> None:
        if "model" in options:
            raise TypeError("survey() takes models=, not model=.")
        extraction = select(ExtractionOptions, options)
        self._given = {k: v for k, v in options.items() if k not in keys.INCIDENTAL_OPTIONS}
        self._given["size"] = extraction.size
        if isinstance(sweep, list):
            self.images, used, changed = self._for_audits(data, sweep, options)
        else:
            self.images, used, changed = self._for_analyses(data, extraction, options)
        is_path = isinstance(data, str | os.PathLike)
        self.for_workers = SharedInputs(
            run=uuid.uuid4().hex,
            data=Path(data).expanduser().resolve() if is_path else self.images,
            sweep=sweep,
            options={"cache": False, **options, "progress": False},
        )
        used = np.union1d(used, self.images.inspected_indices())
        self.key = keys.inputs_key(self.images, used, sweep, changed)

    @cached_property
    def key_v1(self) -> str | None:
        """The key that release 0.1.0 gave these inputs; None if they include code."""
        if isinstance(sweep := self.for_workers.sweep, list):
            return "audits"  # That release made none, so no key of its folders matches.
        return keys_v1.inputs_key(self.images, sweep, self._given)

    def key_of(self, candidate: Candidate) -> str:
        """The key of a model, as far as it can be known without loading it; or else empty."""
        return candidate.key(self._given.get("cache_key"))

    def _for_analyses(
        self, data: Any, extraction: ExtractionOptions, options: Mapping[str, Any]
    ) -> _Checked:
        _refuse_unknown(options, analyze, "an analysis. To audit each model, pass a list of sweeps")
        fitting = select(FitOptions, options)
        layout, value_range = options.get("layout"), options.get("value_range")
        images = load_images(data, layout, value_range, expects=expected_for(extraction.task))
        order = order_of(images, options.get("groups"), fitting.holdout, fitting.seed)
        samples = options.get("samples")
        take(order, images.labels, len(order) if samples is None else samples, fitting.holdout)
        checked = vars(extraction) | vars(fitting)
        defaults = vars(ExtractionOptions()) | vars(FitOptions())
        values = {name: checked.get(name, value) for name, value in self._given.items()}
        changed = {k: v for k, v in values.items() if not _is_default(v, defaults.get(k))}
        most_taken = len(order) if extraction.skip_broken else samples or default_count(images, 0)
        return images, order.indices[: max(most_taken, MAX_PHOTOS_HASHED)], changed

    def _for_audits(self, data: Any, suite: list[Sweep], options: Mapping[str, Any]) -> _Checked:
        own = {name: value for name, value in options.items() if name != "baseline"}
        _refuse_unknown(own, check, "an audit. To analyze each model, pass a single sweep")
        arguments = audit_arguments(_any_model, data, suite, options.get("baseline"), own)
        inputs = CheckInputs(arguments, sum(map(len, suite)), sys.maxsize)
        defaults = audit_arguments(_any_model, None, None, None, {})
        changed = {k: v for k, v in self._given.items() if not _is_default(v, defaults[k])}
        takes_any = inputs.extraction.skip_broken or inputs.extraction.task == "verification"
        most_taken = None if takes_any else max(inputs.count, MAX_PHOTOS_HASHED)
        return inputs.images, inputs.order[:most_taken], changed


def _any_model(images: Any) -> Any:
    """Stands in for each model while the other arguments are checked."""
    return images


def _refuse_unknown(options: Mapping[str, Any], function: Callable[..., Any], cure: str) -> None:
    for name in options.keys() - inspect.signature(function).parameters.keys():
        raise TypeError(f"{name}= does not apply to {cure}.")


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default
