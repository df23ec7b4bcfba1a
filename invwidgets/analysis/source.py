"""Where the pipeline gets its features."""

from typing import Any, NamedTuple, Protocol

import torch

from invwidgets.analysis.class_mapping import Head
from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.data.sampling import Sample
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.moments import check_width
from invwidgets.validation import Array


class Reading(NamedTuple):
    """One slot."""

    features: torch.Tensor  # (n, d), contiguous, on the analysis's device
    chosen: Array | None  # (n,) indices of the head's outputs
    home: Matrix | None = None  # where the features can be read again, if anywhere


class Source(Protocol):
    """Features of one sample, for each slot. The attributes are final after `begin`."""

    info: AnalysisInfo
    sample: Sample
    head: Head | None
    labelled: bool  # False if its classes are stand-ins
    notes: list[str]
    settings: dict[str, Any]
    meter: ProgressTracker
    idle: list[int]  # the slots read so far at which the transform changes no pixel

    def load(self, check_cancelled: CancelCheck) -> None:
        """Decode the images."""

    def begin(self, check_cancelled: CancelCheck) -> Reading:
        """The reference."""

    def read(self, slot: int, check_cancelled: CancelCheck) -> Reading:
        """Any slot."""

    def name(self, index: int) -> str:
        """What to call the image at `index` of the user's data."""


def check_analysis_size(
    info: AnalysisInfo, count: int, itemsize: int, image_bytes: int = 0
) -> None:
    """Refuse an analysis if one slot's features, Gram matrices and the images would not fit."""
    check_width(info.width)
    slots, width = info.slots, info.width
    size = count * (image_bytes + width * (4 * itemsize + 4) + 40 * slots) + 40 * width**2
    what = f"{count:,} images × {len(info.values)} steps × {width:,} features"
    check_fits(what, size + 200 * slots**2, "Lower samples= or the sweep's steps=.")


def first_broken(features: torch.Tensor) -> int | None:
    """The first row with NaN or infinity in it."""
    if features.sum().isfinite():
        return None
    broken = ~features.isfinite().all(1)
    return int(broken.nonzero()[0]) if broken.any() else None
