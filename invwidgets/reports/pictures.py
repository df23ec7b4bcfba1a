"""Where the views get their thumbnails: from the images themselves, or from a result's gallery."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from invwidgets.analysis.feed import Feed
from invwidgets.analysis.findings import Findings, Subject
from invwidgets.analysis.gallery import THUMBNAIL
from invwidgets.checks import Array
from invwidgets.reports.packing import data_url

_PREVIEW = 224


class Pictures(Protocol):
    """Thumbnails of the scored images."""

    def has(self, positions: Array) -> Array:
        """Which of them there are pictures of."""

    def url(self, position: int, step: int) -> str | None:
        """One image at one value of the sweep."""


class LivePictures:
    """Any image, transformed on request."""

    def __init__(self, feed: Feed, indices: Array) -> None:
        @lru_cache(64)
        def url(position: int, step: int) -> str:
            value = feed.sweep.values[step].item()
            return data_url(feed.pictures(indices[[position]], value, THUMBNAIL)[0])

        self._url = url

    def has(self, positions: Array) -> Array:
        return np.ones(len(positions), bool)

    def url(self, position: int, step: int) -> str | None:
        return self._url(position, step)


class StoredPictures:
    """The few images that a result keeps."""

    def __init__(self, findings: Findings) -> None:
        self._gallery = findings.gallery
        self._kept = findings.gallery.positions.tolist() if findings.gallery else []

    def has(self, positions: Array) -> Array:
        return np.isin(positions, self._kept)

    def url(self, position: int, step: int) -> str | None:
        if self._gallery is None or position not in self._kept:
            return None
        return data_url(self._gallery.pictures[step, self._kept.index(position)])


def live_preview(feed: Feed, subject: Subject, index: int) -> list[dict[str, Any]]:
    """What the model sees of one image at both ends of the range, and between them."""
    values = subject.values.tolist()
    return [
        _shot(subject, step, feed.pictures(np.array([index]), values[step], _PREVIEW)[0])
        for step in _previewed(subject)
    ]


def stored_preview(findings: Findings) -> list[dict[str, Any]]:
    """The same from the gallery."""
    subject, gallery = findings.subject, findings.gallery
    if gallery is None:
        return []
    return [_shot(subject, step, gallery.pictures[step, 0]) for step in _previewed(subject)]


def _previewed(subject: Subject) -> list[int]:
    last = len(subject.values) - 1
    return sorted({0, subject.reference if 0 < subject.reference < last else last // 2, last})


def _shot(subject: Subject, step: int, pixels: Array) -> dict[str, Any]:
    return {"place": subject.places[step], "picture": data_url(pixels, exact=True)}
