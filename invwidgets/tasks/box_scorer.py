"""Scores a detector's images, their classes and their sizes of object."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.boxes import has_objects
from invwidgets.data.dataset import BrokenImageError
from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.features.spill import KeptValues
from invwidgets.tasks.base import ExamplePicture, OwnSlices, Scorer, Shown, Task
from invwidgets.tasks.box_classes import LACKING, BoxClasses, box_classes
from invwidgets.tasks.box_decoder import BOX, CONFIDENCE, LABEL, TEXT_LABELS
from invwidgets.tasks.box_matching import (
    CAUSES,
    COUNTED,
    CROWD,
    DIFFICULT,
    FALSE_ALARM,
    GONE,
    HIT,
    IGNORED,
    UNANNOTATED,
    Matching,
    Truth,
    match,
)
from invwidgets.tasks.box_pictures import drawn
from invwidgets.tasks.box_setup import check_reading
from invwidgets.tasks.box_targets import IN_VIEW, BoxTargets, with_codes_of
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.label_maps import MOST_CLASSES
from invwidgets.tasks.mean_ap import mean_ap
from invwidgets.tasks.values import BY_SIZE, SCORE, SIZES, class_channel
from invwidgets.transforms.outlines import Placed, area, inside_reference, placed
from invwidgets.validation import Array
from invwidgets.wording import percent

_SIZE_LIMITS = 32**2, 96**2  # COCO's, in a photo's pixels
_SPARE_IMAGES = 5000  # beyond the sample, that are searched for rare classes and sizes
_LEAST_RECALL = 0.05
_KNOWN = 0.75  # A stray box with less than this share in the reference's view may be a reflection.
_PICTURE_SIDE = 192


class View(NamedTuple):
    """One image at one step, with its k objects and the m detections that count."""

    size: tuple[int, int]
    truth: Truth  # the k objects, and then any regions that excuse a detection
    codes: Array  # (k,): their classes
    boxes: Array  # (m, 4)
    keys: Array  # (m,)
    table: Array  # (m, 6), as the decoder gave it
    matching: Matching
    before: Matching | None  # the reference's, if some of what that counts has left the view


class DetectionScorer(Scorer):
    """It keeps all detections, so that pictures, mAP and other thresholds take no more passes.

    Attributes:
        threshold: The confidence from which this model's detections count.
    """

    scores_classes = draws_answers = True
    scores_padding, causes = False, CAUSES

    def __init__(self, task: Task, items: ScoredItems, iou: float, min_confidence: float) -> None:
        super().__init__(task, items)
        self._iou, self._usual, self.threshold = iou, min_confidence, min_confidence
        self.targets, self.has_targets = BoxTargets(items), has_objects(items.data)
        self._original = self._found = KeptValues()
        self._references: dict[int, View] = {}
        model, given = items.reader.model, items.reader.options.head_classes
        names = model.output_names
        if given is not None and not isinstance(given, Mapping):
            names = tuple((str(each),) for each in given)
        self._label_names = [each[0] for each in names or ()]
        self._classes: BoxClasses | None = None
        against = "its own untransformed detections"
        self.class_names = [*self._label_names, *map(str, range(len(names or ()), MOST_CLASSES))]
        if self.has_targets:
            assert items.data.targets is not None
            categories = items.data.targets[0].categories
            codes = np.concatenate([each.codes for each in items.data.targets])
            is_present = np.bincount(codes, minlength=len(categories.names)) > 0
            self.class_names = categories.names
            labels, found_codes = self._first_look()
            self._classes = found = box_classes(
                categories, is_present, names, given, labels, found_codes
            )
            if not categories.are_named:
                self.class_names = [self._label_name(at) for at in categories.ids or ()]
            self.notes = found.notes(self.class_names, is_present) + self._unannotated(labels)
            self.mapping = [
                (name, " or ".join(map(self._label_name, labels)))
                for name, labels in zip(self.class_names, found.outputs, strict=True)
                if labels
            ]
            against = f"the annotations, whose classes are matched {found.how}"
        self.description = (
            f"detection from a confidence of {min_confidence:g}, by F1 at an IoU of {iou:g} with "
            f"{against}"
        )

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        self._keep(self._found, rows, outputs, at)
        return np.array([self._score(row, at) for row in rows.tolist()])

    def score_reference(self, rows: Array) -> Any:
        return self.score(rows, self.original_outputs(rows, None), None)

    def original_outputs(self, rows: Array, at: SweepStep | None) -> list[Tensor]:
        """The detections of the model that was tested. It runs only for those that are new."""
        found = [self._original.get((at, index)) for index in self.items.index_of(rows).tolist()]
        if len(missing := np.flatnonzero([each is None for each in found])):
            outputs = self.items.outputs(rows[missing], at)
            self._keep(self._original, rows[missing], outputs, at)
            for place, table in zip(missing.tolist(), outputs, strict=True):
                found[place] = table.numpy()
        return list(map(torch.from_numpy, found))

    def for_another_model(self) -> Self:
        other = super().for_another_model()
        other._found, other._references = KeptValues(), {}
        return other

    def on(self, items: ScoredItems) -> Self:
        other = super().on(items)
        other._original, other.targets = other._found, BoxTargets(items)
        return other

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        score = self.values.get(SCORE, at, np.array([row]))[0]
        return Shown(self.answer(row, at, f"F1 {percent(score)}", side))

    @property
    def predicts_classes(self) -> bool:
        return not self.has_targets

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        return self._members(False, indices)

    def own_slices(self) -> Iterator[OwnSlices]:
        yield OwnSlices(BY_SIZE, SIZES, partial(self._members, True), _size_channel)

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return "F1 100 % by definition, against its own untransformed detections."
        return f"F1 {percent(score)}, on {images}."

    def obstacle(self, reference: Array) -> str | None:
        views = [self._references[row] for row in range(len(reference))]
        outcomes = np.concatenate([each.matching.objects for each in views])
        if not (objects := int(np.sum(outcomes != IGNORED))):
            what = "No image has an object" if self.has_targets else "It detects nothing"
            return f"{what}, so none can be lost."
        if (hits := int(np.sum(outcomes == HIT))) < _LEAST_RECALL * objects:
            return f"It finds {hits:,} of {objects:,} objects, so it has next to nothing to lose."
        return None

    def mean_ap(self, rows: Array, at: SweepStep | None) -> float:
        if not self.has_targets:
            return np.nan
        views = (self.view(row, at, threshold=0) for row in rows.tolist())
        return mean_ap(
            (each.truth, each.boxes[kept], each.keys[kept], each.table[kept, CONFIDENCE])
            for each in views
            for kept in [area(each.boxes) > 0]
        )

    def f1_by_threshold(self, row: int, at: SweepStep | None, thresholds: Array) -> Array:
        """One image's F1 at each of some rising `thresholds`, on the objects that are in view."""
        view = self.view(row, at, threshold=float(thresholds[0]))
        counts = view.table[:, CONFIDENCE] >= thresholds.astype(np.float32)[:, None]
        objects, detections, _ = view.matching
        total = np.sum(objects != IGNORED) + (counts & (detections != IGNORED)).sum(1)
        return np.where(total > 0, 2 * (counts & (detections == HIT)).sum(1) / total.clip(1), 1)

    def lessons(self, row: int, at: SweepStep | None) -> Array:
        """What to train on, (k, 5): each box in shares of the sides, and the model's label for it.

        Its untransformed detections of classes that are not annotated are among them, so that it
        does not unlearn those.
        """
        (truth, _), size = self.truth(row, at), self.targets.size(self._index(row), at)
        is_taught = (truth.roles == COUNTED) | (truth.roles == DIFFICULT)
        found = [np.column_stack([truth.placed.boxes, truth.keys])[is_taught & (truth.keys >= 0)]]
        if self._classes and self.items.data_at(at) is self.items.data:
            table = self._confident(self.original_outputs(np.array([row]), None)[0].numpy())
            table = table[self._classes.of_labels(table[:, LABEL]) == UNANNOTATED]
            moved = self._followed(_in_pixels(table, size), size, at)
            found.append(np.column_stack([moved.boxes, table[:, LABEL]])[moved.share >= IN_VIEW])
        lessons = np.concatenate(found)
        lessons[:, :4] = (lessons[:, :4] / np.tile(size[::-1], 2)).clip(0, 1)
        return lessons[area(lessons[:, :4]) > 0]

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        view, shown = self.view(row, None), {}
        if self.has_targets:
            kinds = np.where(view.truth.roles == COUNTED, "object", "not scored").tolist()
            marks = list(zip(kinds, view.truth.placed.boxes, [""] * len(kinds), strict=True))
            shown["objects"] = self._drawn(row, None, view, marks, "", _PICTURE_SIDE)
        score = self.values.get(SCORE, None, np.array([row]))[0]
        caption = f"F1 {percent(score)}" * self.has_targets
        return "", shown | {"answer": self.answer(row, None, caption)}

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        before, after = (f"F1 {percent(each)}" for each in scores)
        return [self.answer(row, None, before), self.answer(row, at, after)._replace(wrong=True)]

    def answer(
        self, row: int, at: SweepStep | None, caption: str, side: int = _PICTURE_SIDE
    ) -> ExamplePicture:
        """One image with its detections, and the objects that those miss."""
        view, reference = self.view(row, at), self._reference(row)
        marks = [
            (
                "found" if outcome == HIT else "false alarm",
                box,
                f"{self._name_of(label)} {sure:.2f}",
            )
            for outcome, box, (sure, label) in zip(
                view.matching.detections, view.boxes, view.table[:, CONFIDENCE:], strict=True
            )
            if outcome != IGNORED
        ]
        is_paired = self.items.data_at(at) is self.items.data
        for place in np.flatnonzero(view.matching.objects < HIT).tolist():
            is_lost = not is_paired or reference.matching.objects[place] == HIT
            box, name = view.truth.placed.boxes[place], self.class_names[view.codes[place]]
            marks.append(("lost", box, name) if is_lost else ("never found", box, ""))
        return self._drawn(row, at, view, marks, caption, side)

    def truth(self, row: int, at: SweepStep | None) -> tuple[Truth, Array]:
        """One image's objects as they lie at one step, and their classes."""
        index = self._index(row)
        if self._classes is None:
            table = self._confident(self.original_outputs(np.array([row]), None)[0].numpy())
            size, keys = self.targets.size(index, at), table[:, LABEL].astype(np.int64)
            place, codes = self._followed(_in_pixels(table, size), size, at), keys % TEXT_LABELS
            roles, codes = np.full(len(keys), COUNTED), codes.clip(max=MOST_CLASSES - 1)
        else:
            objects = with_codes_of(self.targets.objects(index, at), self.targets.names)
            place, codes = self.targets.placed(index, at), objects.codes
            keys = np.where(codes < 0, LACKING, self._classes.of_codes(codes))
            is_left_out = objects.is_difficult | (keys == LACKING) | (area(objects.boxes) == 0)
            roles = np.select([objects.is_crowd, is_left_out], [CROWD, DIFFICULT], COUNTED)
        return Truth(place, keys, np.where(place.share < IN_VIEW, GONE, roles)), codes

    def view(self, row: int, at: SweepStep | None, threshold: float | None = None) -> View:
        """One image at one step, matched with its detections from a `threshold` on."""
        index, warp = self._index(row), self.targets.warp(at)
        size, (truth, codes), before = self.targets.size(index, at), self.truth(row, at), None
        if (table := self._found.get((at, index))) is None:
            table = self.original_outputs(np.array([row]), at)[0].numpy()
        least = self.threshold if threshold is None else threshold
        table = table[table[:, CONFIDENCE] >= np.float32(least)]
        boxes, labels = _in_pixels(table, size), table[:, LABEL].astype(np.int64)
        keys = self._classes.of_labels(labels) if self._classes else labels
        is_unknown = np.zeros(len(boxes), bool)
        if at is not None and warp is not None and warp.resamples:
            truth, before = self._paired(self._reference(row), truth, at)
            # Nothing is known of what a mirror brings in, or of what the reference did not show.
            if warp.sampling.border in ("reflect", "reflect" if self.has_targets else "crop"):
                boxes, _, share = inside_reference(boxes, size, warp, self.targets.warp(None))
                is_unknown = share < _KNOWN
        objects, detections, owners = match(boxes, keys, truth, self._iou)
        detections[is_unknown & (detections == FALSE_ALARM)] = IGNORED
        matching = Matching(objects[: len(codes)], detections, owners)
        return View(size, truth, codes, boxes, keys, table, matching, before)

    def _score(self, row: int, at: SweepStep | None) -> float:
        """One image's F1. Its causes are noted, and the recall of each class and each size."""
        if at is None:
            self._references.pop(row, None)
        reference, rows = self._reference(row), np.array([row])
        view = reference if at is None else self.view(row, at)
        whole, before, now = reference.matching, view.before, view.matching
        score, errors = now.f1, now.errors
        if before is not None:
            score = _carried_over(whole.f1, before.f1, now.f1)
            scale = (score - whole.f1) / (now.f1 - before.f1) if now.f1 != before.f1 else 1
            errors = whole.errors + scale * (errors - before.errors)
        for cause, share in zip(CAUSES, errors, strict=True):
            self.values.put(cause, at, rows, share)
        sizes = self._sizes(row, view, at)
        for channel, codes in ((class_channel, view.codes), (_size_channel, sizes)):
            found = _recalls(now, codes)
            if before is not None:
                full, part = _recalls(whole, codes), _recalls(before, codes)
                found = {c: _carried_over(full[c], part[c], each) for c, each in found.items()}
            for code, recall in found.items():
                self.values.put(channel(code), at, rows, np.float64(recall))
        return score

    def _reference(self, row: int) -> View:
        if row not in self._references:
            self._references[row] = self.view(row, None)
        return self._references[row]

    def _paired(
        self, reference: View, truth: Truth, at: SweepStep
    ) -> tuple[Truth, Matching | None]:
        """The `truth` and the reference's matching, in which only what both views show counts."""
        matching = reference.matching
        roles = np.where(reference.truth.roles == GONE, GONE, truth.roles)
        is_stray = (matching.detections != HIT) & (matching.detections != IGNORED)
        strays, keys = self._followed(reference.boxes, reference.size, at), reference.keys
        owner_has_left = np.append(roles == GONE, False)[matching.owners]
        has_left = np.where(matching.owners < 0, strays.share < IN_VIEW, owner_has_left)
        if not ((roles == GONE).any() or (has_left & is_stray).any()):
            return truth, None
        excusing = has_left & is_stray
        truth = Truth(
            Placed(*map(np.concatenate, zip(truth.placed, strays.part(excusing), strict=True))),
            np.concatenate([truth.keys, keys[excusing]]),
            np.concatenate([roles, np.full(excusing.sum(), GONE)]),
        )
        # A false alarm that those regions would now excuse does not count in the reference either.
        is_region = truth.roles == GONE
        regions = Truth(truth.placed.part(is_region), truth.keys[is_region], truth.roles[is_region])
        is_excused = match(strays.boxes, keys, regions, self._iou).detections == IGNORED
        has_left |= is_excused & (matching.detections == FALSE_ALARM)
        return truth, matching.part(roles != GONE, ~has_left)

    def _followed(self, boxes: Array, size: tuple[int, int], at: SweepStep | None) -> Placed:
        """Where some `boxes` of the reference lie at one step."""
        return placed(boxes, size, self.targets.warp(at), start=self.targets.warp(None))

    def _sizes(self, row: int, view: View, at: SweepStep | None) -> Array:
        """Each object's place among the `SIZES`, as it is before any transform."""
        index = self._index(row)
        if self.has_targets:
            return np.searchsorted(_SIZE_LIMITS, self.targets.areas(index, at), "right")
        scale = np.prod(self.targets.inputs.photo_size(index)) / np.prod(view.size)
        areas = area(self._reference(row).truth.placed.outer) * scale
        return np.searchsorted(_SIZE_LIMITS, areas, "right")

    def _members(self, by_size: bool, indices: Array) -> tuple[Array, Array]:
        """Which of the images at `indices` have an object of which class, or of which size."""
        found, data = [], self.items.data
        for row, index in enumerate(indices[: len(self.items) + _SPARE_IMAGES].tolist()):
            if self._classes and data.targets is not None:
                objects = data.targets[index]
                counts = ~(objects.is_crowd | objects.is_difficult)
                counts &= self._classes.of_codes(objects.codes) != LACKING
                try:
                    areas = self.targets.areas(index, None) if by_size and counts.any() else None
                except BrokenImageError:  # It is reported or skipped if it is taken.
                    areas, counts = None, counts & False
                codes = (
                    objects.codes
                    if areas is None
                    else np.searchsorted(_SIZE_LIMITS, areas, "right")
                )
                found.append(np.unique(codes[counts]))
            elif row < len(self.items):
                view = self._reference(row)
                found.append(np.unique(self._sizes(row, view, None) if by_size else view.codes))
        return np.arange(len(found)).repeat(list(map(len, found))), np.concatenate(found)

    def _first_look(self) -> tuple[Array, Array]:
        """The labels of the first images' detections, and the class of the object there, or −1."""
        labels, codes, sightings = [], [], []
        for rows in self.items.spans(FIRST_LOOK):
            for row, output in zip(rows.tolist(), self.original_outputs(rows, None), strict=True):
                index, table = self._index(row), self._confident(output.numpy())
                place, objects = self.targets.placed(index, None), self.targets.objects(index)
                alike = np.zeros(len(objects.codes), np.int64)
                boxes = _in_pixels(table, self.targets.size(index, None))
                found = match(boxes, np.zeros(len(boxes)), Truth(place, alike, alike), self._iou)
                labels.append(table[:, LABEL])
                owners = np.where(found.detections == HIT, found.owners, -1)
                codes.append(np.append(objects.codes, -1)[owners])
                sightings.append(self.targets.sighting(index, boxes))
        check_reading(sightings)
        return np.concatenate(labels), np.concatenate(codes)

    def _unannotated(self, labels: Array) -> tuple[str, ...]:
        """A note on those of the first detections, with these `labels`, that are not scored."""
        assert self._classes is not None
        if not (left := int(np.sum(self._classes.of_labels(labels) == UNANNOTATED))):
            return ()
        return (
            f"Of the first {len(labels):,} detections, {left:,} are of classes that the "
            "annotations lack. Such boxes are not scored, and are no false alarms.",
        )

    def _keep(self, store: KeptValues, rows: Array, outputs: Any, at: SweepStep | None) -> None:
        for index, table in zip(self.items.index_of(rows).tolist(), outputs, strict=True):
            if (at, index) not in store:
                store.put((at, index), table.numpy(), is_needed=True)

    def _confident(self, table: Array) -> Array:
        return table[table[:, CONFIDENCE] >= np.float32(self._usual)]

    def _index(self, row: int) -> int:
        return int(self.items.index_of(np.array([row]))[0])

    def _label_name(self, label: int) -> str:
        return self._label_names[label] if 0 <= label < len(self._label_names) else str(label)

    def _name_of(self, label: float) -> str:
        """The class of the data that a detection's `label` stands for, or else the label's name."""
        outputs = self._classes.outputs if self._classes else ()
        own = [at for at, each in enumerate(outputs) if label in (*each, TEXT_LABELS + at)]
        return (
            self.class_names[own[0]]
            if len(own) == 1
            else self._label_name(int(label) % TEXT_LABELS)
        )

    def _drawn(
        self,
        row: int,
        at: SweepStep | None,
        view: View,
        marks: Sequence[tuple[str, Array, str]],
        caption: str,
        side: int,
    ) -> ExamplePicture:
        sides = np.tile(view.size[::-1], 2)
        marks = [(kind, box / sides, name) for kind, box, name in marks]
        return drawn(self.items.picture(row, at, side), marks, caption, side)


def _size_channel(code: int) -> str:
    return f"{SIZES[code]} objects"


def _in_pixels(table: Array, size: tuple[int, int]) -> Array:
    return table[:, BOX] * np.tile(size[::-1], 2)


def _recalls(matching: Matching, codes: Array) -> dict[int, float]:
    """The share of the objects that are found, for each of their `codes`."""
    counts = matching.objects != IGNORED
    present, places = np.unique(codes[counts], return_inverse=True)
    shares = np.bincount(places, matching.objects[counts] == HIT) / np.bincount(places)
    return dict(zip(present.tolist(), shares.tolist(), strict=True))


def _carried_over(whole: float, before: float, now: float) -> float:
    """The score of a `whole` image, whose part in view has gone from `before` to `now`.

    It goes the same share of the way to 0 or to 1. So objects that leave neither raise nor lower
    it, and do not thin out what the others lose.
    """
    if now == before:
        return whole
    return whole * now / before if now < before else 1 - (1 - whole) * (1 - now) / (1 - before)
