"""The rows of a segmenter's sparse layers and CKA: pixels, each followed through the sweep."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from invwidgets.analysis.part_rows import PartRows
from invwidgets.data.sampling import Sample
from invwidgets.tasks.items import SweepStep
from invwidgets.tasks.label_maps import UNSCORED
from invwidgets.tasks.segmentation import SegmentationScorer
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.geometric import moved_points
from invwidgets.transforms.sweep import warp_at
from invwidgets.validation import Array

_ROWS, _FEWEST_PIXELS, _MOST_PIXELS = 6000, 4, 48  # in all, and of one image


class PixelRows(PartRows):
    """A few pixels of each image, spread evenly over its classes so that small ones have rows too.

    They stay in view at all `values` of the sweep. In real conditions they keep their class.

    Attributes:
        note: A sentence on these rows.
    """

    def __init__(
        self, scorer: SegmentationScorer, sample: Sample, values: Sequence[float | None], seed: int
    ) -> None:
        self._frame, self._sweep = scorer.frame, scorer.items.reference_sweep
        count = int(np.clip(_ROWS // len(sample), _FEWEST_PIXELS, _MOST_PIXELS))
        every = np.arange(np.prod(size := scorer.maps.size))
        places = (self._followed(every, value) for value in values)
        in_view = np.all([((at >= 0) & (at < size[::-1])).all(-1) for at in places], 0)
        self._pixels, codes = np.zeros((2, len(sample), count), np.int64)
        for rows in scorer.items.spans():
            for row, labels in zip(rows, self._labels(scorer, rows), strict=True):
                labels = np.where(in_view, labels.ravel(), UNSCORED)
                taken = _spread(labels, count, np.random.default_rng([seed, 4, row]))
                self._pixels[row, : len(taken)] = taken
                codes[row] = np.pad(
                    labels[taken], (0, count - len(taken)), constant_values=UNSCORED
                )
        names = ["no class"] * scorer.maps.overlapping + list(scorer.class_names)
        complaint = (
            "The pixels that stay in view over the sweep have fewer than two classes, so no "
            "sparse layer can be fitted."
        )
        super().__init__(sample, codes, names, complaint)
        whose = "its mask" if scorer.has_targets else "its untransformed answer, which stands in"
        self.note = (
            f"The sparse layers and CKA take {count} pixels of each image, spread over the classes "
            f"of {whose}."
        )

    def points(self, value: float | None) -> Tensor:
        """Where the pixels lie at one `value`, (n, pixels, 2), as a reader takes that."""
        window = self._frame.window()
        size = [part.stop - part.start for part in window[::-1]]
        return torch.from_numpy((2 * self._followed(self._pixels, value) + 1) / size - 1).float()

    def _followed(self, pixels: Array, value: float | None) -> Array:
        """The column and row (…, 2) in the model's view that some of its `pixels` move to."""
        (down, across), size = self._frame.window(), (self._frame.height, self._frame.width)
        center = (np.array(size[::-1]) - 1) / 2 - [across.start, down.start]
        points = np.stack(np.divmod(pixels, across.stop - across.start)[::-1], -1) - center
        if reference := warp_at(self._sweep, self._sweep.identity):
            points = moved_points(points, reference, size, back=True)
        if warp := warp_at(self._sweep, value):
            points = moved_points(points, warp, size)
        return np.round(points + center)

    def _labels(self, scorer: SegmentationScorer, rows: Array) -> Array:
        masks = scorer.masks(rows, None).numpy()
        for step in range(len(self._sweep) if conditions_of(self._sweep) else 0):
            others = scorer.masks(rows, SweepStep(self._sweep, step)).numpy()
            masks = np.where(masks == others, masks, UNSCORED)
        return scorer.maps.single(masks)


def _spread(labels: Array, count: int, random: np.random.Generator) -> Array:
    """Up to `count` places in `labels`, which take the classes in turn."""
    classes = random.permutation(np.flatnonzero(np.bincount(labels[labels >= 0])))
    own = [np.flatnonzero(labels == each) for each in classes[:count]]
    drawn = [random.choice(each, min(count, len(each)), replace=False) for each in own]
    turns = (each[turn] for turn in range(count) for each in drawn if turn < len(each))
    return np.array(list(turns)[:count], np.int64)
