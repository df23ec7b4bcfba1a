"""Where the views get their thumbnails: from the images themselves, or from a result."""

from functools import lru_cache

import numpy as np

from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.analysis.model_sweep import slot_values
from invwidgets.analysis.thumbnails import THUMBNAIL
from invwidgets.modalities.base import Modality
from invwidgets.modalities.previews import data_url
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array
from invwidgets.views.cards import Picture
from invwidgets.views.scene import ModelView

_PREVIEW = 224


class LivePictures:
    """Any image, transformed on request."""

    def __init__(self, inputs: Modality, sweep: Sweep, indices: Array) -> None:
        @lru_cache(64)
        def url(position: int, step: int) -> str:
            value = slot_values(sweep)[step]
            return data_url(inputs.pictures(indices[[position]], sweep, value, THUMBNAIL)[0])

        self._url = url

    def has(self, positions: Array) -> Array:
        return np.ones(len(positions), bool)

    def url(self, position: int, step: int) -> str | None:
        return self._url(position, step)


class StoredPictures:
    """The few images that a result keeps."""

    def __init__(self, findings: Findings) -> None:
        self._thumbnails = findings.thumbnails
        self._kept = findings.thumbnails.positions.tolist() if findings.thumbnails else []

    def has(self, positions: Array) -> Array:
        return np.isin(positions, self._kept)

    def url(self, position: int, step: int) -> str | None:
        if self._thumbnails is None or position not in self._kept:
            return None
        if step >= len(self._thumbnails.pictures):  # An older file lacks the reference's.
            return None
        return data_url(self._thumbnails.pictures[step, self._kept.index(position)])


def stored_view(findings: Findings) -> ModelView:
    """A finished result as the views take it, with the thumbnails that it keeps."""
    return ModelView(findings, findings.info.summary, False, StoredPictures(findings))


def live_preview(inputs: Modality, sweep: Sweep, info: AnalysisInfo, index: int) -> list[Picture]:
    """What the model sees of one image at both ends of the range, and between them."""
    values = info.values.tolist()
    return [
        _preview_picture(
            info, step, inputs.pictures(np.array([index]), sweep, values[step], _PREVIEW)[0]
        )
        for step in _preview_steps(info)
    ]


def stored_preview(findings: Findings) -> list[Picture]:
    """The first stored thumbnail at both ends of the range, and between them."""
    info, thumbnails = findings.info, findings.thumbnails
    if thumbnails is None:
        return []
    return [
        _preview_picture(info, step, thumbnails.pictures[step, 0]) for step in _preview_steps(info)
    ]


def _preview_steps(info: AnalysisInfo) -> list[int]:
    last = len(info.values) - 1
    return sorted({0, info.reference if 0 < info.reference < last else last // 2, last})


def _preview_picture(info: AnalysisInfo, step: int, pixels: Array) -> Picture:
    label, url = info.value_labels[step], data_url(pixels, exact=True)
    caption = info.axis.number(step) if info.words else label
    return Picture(url=url, description=f"What the model sees at {label}", caption=caption)
