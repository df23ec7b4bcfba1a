"""Where the views get their thumbnails: from the images themselves, or from a result's gallery."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.analysis.thumbnails import THUMBNAIL
from invwidgets.features.inputs import InputPipeline
from invwidgets.validation import Array
from invwidgets.views.packing import data_url

_PREVIEW = 224


class Pictures(Protocol):
    """Thumbnails of the scored images."""

    def has(self, positions: Array) -> Array:
        """Which of them there are pictures of."""

    def url(self, position: int, step: int) -> str | None:
        """One image at one value of the sweep."""


class LivePictures:
    """Any image, transformed on request."""

    def __init__(self, feed: InputPipeline, indices: Array) -> None:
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
        self._gallery = findings.thumbnails
        self._kept = findings.thumbnails.positions.tolist() if findings.thumbnails else []

    def has(self, positions: Array) -> Array:
        return np.isin(positions, self._kept)

    def url(self, position: int, step: int) -> str | None:
        if self._gallery is None or position not in self._kept:
            return None
        return data_url(self._gallery.pictures[step, self._kept.index(position)])


def live_preview(feed: InputPipeline, info: AnalysisInfo, index: int) -> list[dict[str, Any]]:
    """What the model sees of one image at both ends of the range, and between them."""
    values = info.values.tolist()
    return [
        _shot(info, step, feed.pictures(np.array([index]), values[step], _PREVIEW)[0])
        for step in _previewed(info)
    ]


def stored_preview(findings: Findings) -> list[dict[str, Any]]:
    """The same from the gallery."""
    info, thumbnails = findings.info, findings.thumbnails
    if thumbnails is None:
        return []
    return [_shot(info, step, thumbnails.pictures[step, 0]) for step in _previewed(info)]


def _previewed(info: AnalysisInfo) -> list[int]:
    last = len(info.values) - 1
    return sorted({0, info.reference if 0 < info.reference < last else last // 2, last})


def _shot(info: AnalysisInfo, step: int, pixels: Array) -> dict[str, Any]:
    return {"place": info.value_labels[step], "picture": data_url(pixels, exact=True)}
