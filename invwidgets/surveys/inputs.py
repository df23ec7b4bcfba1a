"""What all models of a survey share: the images, the sweep and the options."""

import os
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from invwidgets.data.loading import load_images
from invwidgets.data.sampling import default_count, order_of, take
from invwidgets.options import ExtractionOptions, FitOptions, check_analysis_task, select
from invwidgets.surveys import keys, keys_v1
from invwidgets.surveys.candidates import Candidate
from invwidgets.surveys.worker import SharedInputs
from invwidgets.transforms.sweep import Sweep

# Of more photos than this, the key reads only those that an analysis can come to take.
MAX_PHOTOS_HASHED = 10_000


class SurveyInputs:
    """The checked inputs of a survey. Making it refuses what would fail for every model."""

    def __init__(self, data: Any, sweep: Sweep, options: Mapping[str, Any]) -> None:
        if "model" in options:
            raise TypeError("survey() takes models=, not model=.")
        extraction, fitting = select(ExtractionOptions, options), select(FitOptions, options)
        check_analysis_task(extraction.task)
        self.images = images = load_images(data, options.get("layout"), options.get("value_range"))
        order = order_of(images, options.get("groups"), fitting.holdout, fitting.seed)
        samples = options.get("samples")
        take(order, images.labels, len(order) if samples is None else samples, fitting.holdout)

        is_path = isinstance(data, str | os.PathLike)
        self.for_workers = SharedInputs(
            run=uuid.uuid4().hex,
            data=Path(data).expanduser().resolve() if is_path else images,
            sweep=sweep,
            options={"cache": False, **options, "progress": False},
        )
        self._given = {k: v for k, v in options.items() if k not in keys.INCIDENTAL_OPTIONS}
        self._given["size"] = extraction.size

        checked = vars(extraction) | vars(fitting)
        defaults = vars(ExtractionOptions()) | vars(FitOptions())
        values = {name: checked.get(name, value) for name, value in self._given.items()}
        changed = {k: v for k, v in values.items() if not _is_default(v, defaults.get(k))}
        most_taken = len(order) if extraction.skip_broken else samples or default_count(images, 0)
        used = order.indices[: max(most_taken, MAX_PHOTOS_HASHED)]
        self.key = keys.inputs_key(
            images, np.union1d(used, images.inspected_indices()), sweep, changed
        )

    @cached_property
    def key_v1(self) -> str | None:
        """The key that release 0.1.0 gave these inputs; None if they include code."""
        return keys_v1.inputs_key(self.images, self.for_workers.sweep, self._given)

    def key_of(self, candidate: Candidate) -> str:
        """The key of a model, as far as it can be known without loading it; or else empty."""
        return candidate.key(self._given.get("cache_key"))


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default
