"""Where the pipeline gets its features."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch

from invwidgets.analysis.findings import Subject
from invwidgets.analysis.head import Head
from invwidgets.analysis.schedule import Pause
from invwidgets.checks import Array
from invwidgets.data.memory import check_fits
from invwidgets.data.sampling import Sample
from invwidgets.models.extractor import Block
from invwidgets.sparse.moments import check_width

CHUNK = 250  # images in a block


class Source(Protocol):
    """Features of one sample, for each slot. The attributes are final after `begin`."""

    subject: Subject
    sample: Sample
    head: Head | None
    labelled: bool  # False if its classes are stand-ins
    notes: list[str]
    settings: dict[str, Any]
    idle: list[int]  # the slots read so far at which the transform changes no pixel

    def load(self) -> Iterator[int]:
        """Decode the images, yielding how many are done."""

    def begin(self, pause: Pause) -> list[Block]:
        """The reference's blocks."""

    def read(self, slot: int, pause: Pause) -> list[Block]:
        """The blocks of `CHUNK` images each."""

    def name(self, index: int) -> str:
        """What to call the image at `index` of the user's data."""


def predictions_of(blocks: list[Block]) -> Array | None:
    """The head's choices for all images."""
    parts = [block.predictions for block in blocks if block.predictions is not None]
    return torch.cat(parts).numpy() if parts else None


def check_size(subject: Subject, count: int, itemsize: int, image_bytes: int = 0) -> None:
    """Refuse an analysis whose features, Gram matrices and decoded images would not fit."""
    check_width(subject.width)
    slots, width = subject.slots, subject.width
    size = count * (image_bytes + width * (slots * (itemsize + 1) + 32)) + 40 * width**2
    what = f"{count:,} images × {len(subject.values)} steps × {width:,} features"
    check_fits(what, size + 200 * slots**2, "Lower samples= or the sweep's steps=.")


def first_broken(features: torch.Tensor) -> int | None:
    """The first row with NaN or infinity in it."""
    broken = ~np.isfinite(features.numpy()).all(1)
    return int(broken.argmax()) if broken.any() else None
