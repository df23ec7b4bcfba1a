"""What the values of a segmenter's masks mean, and whether another meaning would fit better."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from invwidgets.data.dataset import ChangedItemError, DataError
from invwidgets.data.images import ImageSet, pixel_digest
from invwidgets.data.masks import packed_color, read_mask
from invwidgets.tasks.chance import clearly_gains
from invwidgets.tasks.label_maps import MOST_CLASSES, UNSCORED, WHITE, LabelMaps, mean_iou
from invwidgets.validation import Array

_MASKS_SEARCHED = 5000  # for one with an object
_CLEARLY_BETTER = 0.15  # in mean IoU


def checked_mask_values(values: Any) -> tuple[Any, ...] | None:
    """The option `mask_values` as a tuple of whole numbers, or of (red, green, blue)."""
    if values is None:
        return None
    try:
        array = np.array(list(values) if isinstance(values, Sequence | np.ndarray) else None)
    except ValueError:
        array = np.array(None)
    is_sound = array.dtype.kind in "iu" and array.ndim > 0 and array.shape[1:] in ((), (3,))
    if not (is_sound and len(np.unique(array, axis=0)) == len(array)):
        raise ValueError(
            "mask_values must list, from class 0 on, the value that each class has in the masks, "
            f"or its (red, green, blue). All must differ. It is {values!r}."
        )
    return tuple(each if array.ndim == 1 else tuple(each) for each in array.tolist())


class MaskClasses:
    """Reads the masks of some `data` as maps, in the numbering of a model's outputs.

    Without `values`, a mask holds the classes themselves. But a model of two classes may have masks
    in black and white, and those then are all so.

    Attributes:
        in_words: How the masks are read, for a description.
    """

    def __init__(self, data: ImageSet, maps: LabelMaps, ignore: int, values: Any) -> None:
        self._data, self._maps, self._digests = data, maps, dict[int, bytes]()
        self._ignored = None if maps.classes > ignore == WHITE else ignore
        self._in_color = values is not None and np.ndim(values) == 2
        self._values = None if values is None else np.array(values)
        if self._values is not None and maps.classes not in (0, len(self._values)):
            raise ValueError(
                f"mask_values has {len(self._values)} entries, and the model has {maps.classes} "
                "classes. Give one for each, from class 0 on, the background included."
            )
        if self._values is not None and self._in_color:
            self._values = packed_color(self._values)
        self._is_white, self._is_soft, self.in_words = False, False, "masks"
        if values is not None:
            self.in_words += ", of which only the mask_values are scored"
        elif not maps.overlapping:
            self._inspect()

    def stored(self, index: int) -> Array:
        """The values of the mask at `index` of the data."""
        assert self._data.targets is not None
        name = self._data.name(index)
        mask = read_mask(self._data.targets[index], name, self._in_color, self._maps.overlapping)
        if self._digests.setdefault(index, found := pixel_digest(mask)) != found:
            raise ChangedItemError(f"The mask of {name}")
        return mask

    def classes(self, index: int) -> Array:
        """The map of the mask at `index` of the data. One that the model cannot give is refused."""
        mask, name, count = self.stored(index), self._data.name(index), self._maps.classes
        if self._maps.overlapping:
            return self._bits(mask, name)
        is_plain = self._is_white and not self._is_soft
        if is_plain and (mask == 1).any() and np.isin(mask, (0, 1, WHITE)).all():
            raise DataError(
                f"Other masks mark their objects with {WHITE}, and that of {name} with 1. Save all "
                f"alike, or if {WHITE} marks unscored pixels, pass "
                "task=iw.tasks.Segmentation(mask_values=[0, 1])."
            )
        labels = self.numbered(mask)
        if (highest := labels.max()) >= (count or MOST_CLASSES):
            raise DataError(
                f"The mask of {name} holds the value {highest}, and the model's classes are 0 to "
                f"{(count or MOST_CLASSES) - 1}. If that marks unscored pixels, pass "
                f"task=iw.tasks.Segmentation(ignore={highest}). If the masks number the classes "
                "otherwise, list each class's value in the task's mask_values=. Do not save masks "
                "as JPEG."
            )
        return labels

    def numbered(self, mask: Array) -> Array:
        """The classes that the stored values of a `mask` stand for."""
        if self._is_white:
            is_ignored = (mask == self._ignored) & (self._ignored != WHITE)
            return np.where(is_ignored, UNSCORED, mask > WHITE // 2)
        if self._values is None:
            return np.where(mask == self._ignored, UNSCORED, mask).clip(UNSCORED)
        return _looked_up(mask, self._values)

    def better_numbering(self, masks: list[Array], predicted: list[Array]) -> str:
        """A sentence on other `mask_values` that fit stored `masks` clearly better; else empty."""
        count = self._maps.classes or 1 + max(int(each.max()) for each in predicted)
        values = np.unique(np.concatenate([np.unique(each) for each in masks]))
        values = values[(values >= 0) & (values != self._ignored)]
        if self._maps.overlapping or self._is_white or self._in_color or not 1 < len(values) <= 256:
            return ""
        together = np.zeros((count, len(values)))
        for mask, answer in zip(masks, predicted, strict=True):
            codes = _looked_up(mask, values)
            pairs = answer[codes >= 0].astype(np.int64).clip(0) * len(values) + codes[codes >= 0]
            together += np.bincount(pairs, minlength=together.size).reshape(together.shape)
        fits = together / (together.sum(1, keepdims=True) + together.sum(0) - together).clip(1)
        pairs = [
            (c, values[v])
            for c, v in zip(*linear_sum_assignment(-fits), strict=True)
            if fits[c, v] > 0.2
        ]
        if len(pairs) < 2:
            return ""
        best = np.full(count, UNSCORED - 1)
        for code, value in pairs:
            best[code] = value
        if self._values is None:  # A class that nothing speaks for keeps its own number, if free.
            is_free = (best < UNSCORED) & np.isin(np.arange(count), np.setdiff1d(values, best))
            is_mostly_kept = 2 * sum(code == value for code, value in pairs) >= len(pairs)
            if is_mostly_kept and len(np.setdiff1d(values[values >= count], best)):
                return ""  # That value may mark unscored pixels, which reading the masks will say.
            best = np.where(is_free & is_mostly_kept, np.arange(count), best)
        if len(shifts := {value - code for code, value in pairs}) == 1:
            best = np.arange(count) + shifts.pop()
        pictures = list(zip(masks, predicted, strict=True))
        before, after = (
            np.array([mean_iou(self._maps.pixel_counts(a, read(m))) for m, a in pictures])
            for read in (self.numbered, lambda mask: _looked_up(mask, best))
        )
        old, new = before.mean(), after.mean()
        is_better = new >= old + _CLEARLY_BETTER or (
            new > 1.2 * old and clearly_gains(after - before)
        )
        is_same = np.array_equal(best, np.arange(count) if self._values is None else self._values)
        if is_same or not is_better or all(self.numbered(np.array(v)) == c for c, v in pairs):
            return ""
        listed = ", ".join("?" if value < UNSCORED else str(value) for value in best)
        rest = " Fill in each ? for a class that the model hardly finds in these images." * (
            "?" in listed
        )
        return (
            f"The masks seem to number the classes otherwise than the model: {len(masks)} images "
            f"score {old:.0%} as they are, and {new:.0%} with "
            f"task=iw.tasks.Segmentation(mask_values=[{listed}]). Pass that.{rest}"
        ).replace("%", " %")

    def _inspect(self) -> None:
        """Find out from some masks whether all are black and white, and whether any is unscored."""
        first = self._data.inspected_indices()
        later = range(min(len(self._data), _MASKS_SEARCHED) * (self._maps.classes <= 2))
        marked = list[Array]()
        for number, index in enumerate([*first, *later]):
            if number >= len(first) and marked:
                break
            try:
                marked += [mask] if (mask := self.stored(index)).any() else []
            except DataError:
                if not self._data.skip_broken:
                    raise
        if self._maps.classes <= 2 and marked:
            shades = [np.where((m == self._ignored) & (m != WHITE), 0, m) for m in marked]
            self._is_soft = any(map(_has_soft_edges, shades))
            is_plain = self._is_soft or all(np.isin(each, (0, WHITE)).all() for each in shades)
            self._is_white = is_plain and WHITE // 2 < max(map(np.max, shades)) <= WHITE
        if self._is_white:
            self.in_words += f", where {WHITE} is class 1"
        elif any(self._ignored in mask for mask in marked):
            self.in_words += f", where {self._ignored} is not scored"

    def _bits(self, layers: Array, name: str) -> Array:
        if len(layers) != self._maps.classes:
            raise DataError(
                f"The mask of {name} has {len(layers)} layers, and the model {self._maps.classes} "
                "classes. Overlapping classes need masks (classes, height, width)."
            )
        is_marked = layers > (WHITE // 2 if layers.max() > WHITE // 2 else 0)
        bits = np.tensordot(1 << np.arange(len(layers)), is_marked, 1)
        return np.where((layers < 0).any(0), UNSCORED, bits)


def _has_soft_edges(mask: Array) -> bool:
    """Whether a `mask` is mostly black or white, with shades between, as a JPEG has them."""
    is_extreme = np.abs(mask - WHITE / 2) > WHITE / 3
    return bool(mask.max() > WHITE // 2 and len(np.unique(mask)) > 4 and is_extreme.mean() > 0.6)


def _looked_up(mask: Array, values: Array) -> Array:
    """The position of each value of a `mask` among `values`; `UNSCORED` for any other."""
    order = np.argsort(values)
    found = order.take(np.searchsorted(values, mask, sorter=order), mode="clip")
    return np.where(values[found] == mask, found, UNSCORED)
