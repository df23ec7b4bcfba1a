"""The rows of a detector's sparse layers and CKA: true boxes, each followed through the sweep."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from invwidgets.analysis.part_rows import PartRows
from invwidgets.data.sampling import Sample
from invwidgets.tasks.box_matching import COUNTED, iou
from invwidgets.tasks.box_scorer import DetectionScorer
from invwidgets.tasks.box_targets import IN_VIEW
from invwidgets.tasks.items import SweepStep
from invwidgets.transforms.outlines import placed
from invwidgets.validation import Array

_ROWS, _FEWEST_BOXES, _MOST_BOXES = 12_000, 4, 64  # in all, and of one image
_TRIES, _MOST_OVERLAP = 8, 0.05  # for a box of background


class BoxRows(PartRows):
    """The objects that stay in view at all `values` of the sweep.

    A sparse layer needs two classes, so objects of a single one get boxes of background beside
    them. In real conditions an image counts if it has the same classes in the same order.

    Attributes:
        note: A sentence on these rows.
    """

    def __init__(
        self, scorer: DetectionScorer, sample: Sample, values: Sequence[float | None], seed: int
    ) -> None:
        items, sweep = scorer.items, scorer.items.reference_sweep
        self._scorer, self._values = scorer, list(values)
        self._steps = [
            None if value == sweep.identity else SweepStep(sweep, step)
            for step, value in enumerate(values)
        ]
        for rows in () if scorer.has_targets else items.spans():
            scorer.original_outputs(rows, None)
        most = int(np.clip(_ROWS // len(sample), _FEWEST_BOXES, _MOST_BOXES))
        found = [self._objects(row) for row in range(len(sample))]
        names = [*scorer.class_names, "background"]
        if len(np.unique(np.concatenate([codes for _, codes in found]))) == 1:
            found = [self._with_background(row, *each, seed) for row, each in enumerate(found)]
        count = min(most, max(1, *(len(codes) for _, codes in found)))
        self._boxes = np.zeros((len(values), len(sample), count, 4), np.float32)
        codes = np.full((len(sample), count), -1)
        for row, (boxes, own) in enumerate(found):
            random = np.random.default_rng([seed, 4, row]).permutation(len(own))[:count].tolist()
            self._boxes[:, row, : len(random)] = boxes[:, random]
            codes[row, : len(random)] = own[random]
        complaint = "Too few objects stay in view over the sweep for a sparse layer to be fitted."
        super().__init__(sample, codes, names, complaint)
        whose = "true boxes" if scorer.has_targets else "untransformed detections, which stand in"
        self.note = (
            f"The sparse layers and CKA take {len(self.rows):,} boxes, up to {count} of an image: "
            f"the {whose}{', and as many of background' * bool(codes.max() == len(names) - 1)}."
        )

    def points(self, value: float | None) -> Tensor:
        """Where the boxes lie at one `value`, (n, boxes, 4), as a reader takes that."""
        return torch.from_numpy(2 * self._boxes[self._values.index(value)] - 1)

    def _objects(self, row: int) -> tuple[Array, Array]:
        """One image's boxes (slots, k, 4) in shares of its sides, and their classes."""
        truths = [self._scorer.truth(row, at) for at in self._steps]
        codes = truths[0][1]
        if not all(np.array_equal(codes, own) for _, own in truths):
            return np.zeros((len(truths), 0, 4)), codes[:0]
        stays = np.all([truth.roles == COUNTED for truth, _ in truths], 0)
        boxes = np.array([truth.placed.boxes for truth, _ in truths]) / self._sides(row)
        return boxes[:, stays], codes[stays]

    def _with_background(
        self, row: int, boxes: Array, codes: Array, seed: int
    ) -> tuple[Array, Array]:
        """The same, with up to as many boxes of their shapes where there is no object."""
        targets, sides = self._scorer.targets, self._sides(row)[:, 0]
        shapes = np.tile(boxes[0, :, 2:] - boxes[0, :, :2], (_TRIES, 1))
        starts = np.random.default_rng([seed, 6, row]).random(shapes.shape) * (1 - shapes)
        tried, is_free, moved = np.hstack([starts, starts + shapes]), np.ones(len(shapes), bool), []
        for at, own in zip(self._steps, sides, strict=True):
            place = placed(tried * own, (int(own[1]), int(own[0])), targets.warp(at))
            overlaps = iou(place.boxes[:, None], self._scorer.truth(row, at)[0].placed.outer)
            is_free = is_free & (place.share >= IN_VIEW) & (overlaps < _MOST_OVERLAP).all(1)
            moved.append(place.boxes / own)
        background = np.array(moved)[:, is_free][:, : len(codes)]
        added = np.full(background.shape[1], len(self._scorer.class_names))
        return np.concatenate([boxes, background], 1), np.concatenate([codes, added])

    def _sides(self, row: int) -> Array:
        """One image's width, height, width and height at each slot, (slots, 1, 4)."""
        index = int(self._scorer.items.indices[row])
        sizes = [self._scorer.targets.size(index, at)[::-1] for at in self._steps]
        return np.tile(sizes, 2)[:, None]
