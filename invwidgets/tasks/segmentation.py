"""The task of a segmenter."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.dataset import BrokenImageError, DataError, Dataset
from invwidgets.data.images import ImageSet
from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.modalities.images import ImageModality
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.tasks.base import (
    ExamplePicture,
    Framing,
    Scorer,
    Shown,
    Task,
    refuse_detector,
    refuse_what_targets_cannot_follow,
)
from invwidgets.tasks.chance import AT_CHANCE, beats_shuffled, clearly_above
from invwidgets.tasks.items import ScoredItems, SweepStep, in_words
from invwidgets.tasks.label_maps import MOST_CLASSES, UNSCORED, WHITE, LabelMaps, ious, mean_iou
from invwidgets.tasks.mask_classes import MaskClasses, checked_mask_values
from invwidgets.tasks.values import ANSWER, SCORE, class_channel
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.geometric import move_labels
from invwidgets.transforms.sweep import Sweep, factors_of, warp_at
from invwidgets.validation import Array, whole
from invwidgets.wording import percent

_SPARE_MASKS = 5000  # beyond the sample, that are searched for rare classes


@dataclass(frozen=True)
class Segmentation(Task):
    """An image's score is its mean IoU with its mask, which moves as the image does.

    Without masks, its untransformed prediction is its mask.

    Args:
        ignore: The value of a mask's pixels that are not scored. 255 is the object all the same
            where two-class masks are black and white, and a class if the model has that many.
        class_names: The names of the classes, from class 0 on. None takes those that the model's
            library states.
        mask_values: The value that each class has in the masks, from class 0 on, or its (red,
            green, blue). No other pixel is scored. None says that the masks hold the classes.
        overlapping: Whether a pixel may have several classes, each by a sigmoid of its own. Masks
            are then (classes, height, width). None is False, but asks if the outputs say otherwise.
        output: The index, key or function that picks the maps from what the model returns.
    """

    cure, tests_targets = "refit", True

    ignore: int = WHITE
    class_names: Sequence[str] | None = None
    mask_values: Sequence[Any] | None = None
    overlapping: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(names := self.class_names, str | Mapping | Set):
            raise TypeError(f"class_names must be a list of names from class 0 on, not {names!r}.")
        if self.overlapping and self.mask_values is not None:
            raise ValueError("Overlapping classes have a layer each. Leave out mask_values=.")
        vars(self).update(
            ignore=whole("ignore", self.ignore, -(2**15)),
            class_names=None if names is None else tuple(map(str, names)),
            mask_values=checked_mask_values(self.mask_values),
        )

    @property
    def settings(self) -> dict[str, Any]:
        found = {name: np.array(value).tolist() for name, value in super().settings.items()}
        return {k: v for k, v in found.items() if k != "class_names" and v is not False}

    @property
    def score_name(self) -> str:
        return "mean IoU"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        return data.targets is not None or model.stated_task == "segmentation"

    def framing(self, data: Dataset) -> Framing:
        return "whole"

    def check_data(self, data: Dataset, count: int) -> None:
        if not isinstance(data, ImageSet):
            raise ValueError('Segmentation needs images. With layout="raw", pass your own score=.')

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        refuse_what_targets_cannot_follow(inputs, sweep, "masks")
        geometries = filter(None, map(geometry_of, factors_of(sweep)))
        if all(each.interpolation == "nearest" for each in geometries):
            return ()
        return (
            "Resampling blurs fine detail, which can cost even an exactly equivariant model a "
            'few points. A sweep with interpolation="nearest" moves pixels unchanged.',
        )

    def decoder(self, trial: Trial) -> Decoder:
        refuse_detector(trial)
        return LabelMaps.of(trial, self.overlapping)

    def scorer(self, items: ScoredItems) -> Scorer:
        return SegmentationScorer(self, items)


class SegmentationScorer(Scorer):
    """It moves the masks as their images move.

    Attributes:
        maps: How the model's outputs are read.
    """

    task: Segmentation
    example_rows, scores_padding = ("mask", "untransformed", "transformed"), False
    scores_classes = draws_answers = True
    mistakes = "In {share} of the images that lose, the new mistakes are mostly called {name}."

    def __init__(self, task: Segmentation, items: ScoredItems) -> None:
        super().__init__(task, items)
        inputs, maps = items.inputs, items.reader.extractor.decoder
        assert isinstance(inputs, ImageModality) and isinstance(maps, LabelMaps)
        self._data, self.frame, self.maps = inputs.data, inputs.frame, maps
        self.has_targets, self._reader = items.data.targets is not None, None
        self.class_names = self._names_of_classes()
        self.answer_names = () if maps.overlapping else self.class_names
        if self.has_targets:
            values, start = task.mask_values, inputs.masks_start_at
            values = range(start, start + maps.classes) if start and values is None else values
            self._reader_of = cache(lambda data: MaskClasses(data, maps, task.ignore, values))
            self._reader = self._reader_of(self._data)
            self.mapping = list(
                zip(map(str, values or range(maps.classes)), self.class_names, strict=False)
            ) * bool(values or task.class_names)
        against = self._reader.in_words if self._reader else "its own untransformed predictions"
        self.description = f"{maps.in_words}, by mean IoU with {against}"
        if callable(items.reader.options.preprocess) and inputs.user_preprocess is not None:
            self.notes = ("Outputs are laid over the whole image, so preprocess must not crop it.",)
        self._classes_of: dict[int, Array] = {}  # by an image's position in the data
        self._wrong_before: dict[int, Array] = {}  # by row, the pixels that each class wrongly gets
        self._gains_over_chance, self._seen = list[float](), 0
        # For each class, the summed scores of a model that always names it.
        self._constant_scores = defaultdict[int, float](float)

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        predicted, masks = outputs.numpy(), self.masks(rows, at).numpy()
        for row in rows[~(masks >= 0).any((1, 2))][:1]:
            raise ValueError(
                f"No pixel of {self.items.name(row)} has a class and is in view, {in_words(at)}. "
                "Narrow the range, or leave that image out."
            )
        scores = np.array(
            [self._score(*each, at) for each in zip(rows, predicted, masks, strict=True)]
        )
        if at is None and rows[0] == self._seen:  # The rows of slices would bias these.
            self._seen += len(rows)
            for mask in () if self.maps.overlapping else masks:
                classes, pixels = np.unique(mask[mask >= 0], return_counts=True)
                for each, share in zip(classes.tolist(), pixels / pixels.sum(), strict=True):
                    self._constant_scores[each] += share / len(classes)
            if len(masks) > 1:
                pairs = zip(np.roll(predicted, 1, 0), masks, strict=True)
                others = [mean_iou(self.maps.pixel_counts(*pair)) for pair in pairs]
                self._gains_over_chance += (scores - others).tolist()
        return scores

    def for_another_model(self) -> Self:
        other = super().for_another_model()
        other._wrong_before, other._seen, other._classes_of = {}, -1, dict(self._classes_of)
        return other

    @property
    def predicts_classes(self) -> bool:
        return not self.has_targets

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        searched = indices[: len(self.items) + (_SPARE_MASKS if self.has_targets else 0)].tolist()
        for index in (each for each in searched if each not in self._classes_of):
            self.items.before_read()
            try:
                self._read(index)
            except BrokenImageError:
                if not self._data.skip_broken:
                    raise
                self._classes_of[index] = np.zeros(0, np.int64)
        found = [self._classes_of[index] for index in searched]
        return np.arange(len(found)).repeat(list(map(len, found))), np.concatenate(found)

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return "Mean IoU 100 % by definition, against its own untransformed predictions."
        return f"Mean IoU {percent(score)}, on {images}."

    def obstacle(self, reference: Array) -> str | None:
        if all_the_same := super().obstacle(reference):
            return all_the_same
        constant = max(self._constant_scores.values(), default=0) / self._seen
        beats_constant = clearly_above(float(reference.mean()), constant, variance=0)
        return None if beats_shuffled(self._gains_over_chance) and beats_constant else AT_CHANCE

    def target_problem(self, spans: Iterator[Array]) -> str:
        if self._reader is None or self.maps.overlapping:
            return ""
        first = list(takewhile(lambda rows: rows[0] < FIRST_LOOK, spans))
        stored = map(self._reader.stored, self.items.index_of(np.concatenate(first)).tolist())
        masks = [self.frame.fit_mask(each, UNSCORED)[self.frame.window()] for each in stored]
        predicted = [each for rows in first for each in self.items.outputs(rows, None).numpy()]
        return self._reader.better_numbering(masks, predicted)

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        rows, picture = np.array([row]), self.items.picture(row, None)
        score = f"IoU {percent(self.values.get(SCORE, None, rows)[0])}" * self.has_targets
        shown = {"input": ExamplePicture(picture, "")}
        if self.has_targets:
            shown["mask"] = self._drawn(picture, self.masks(rows, None)[0], "")
        return "", shown | {
            "answer": self._drawn(picture, self.items.outputs(rows, None)[0], score)
        }

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, rows = self.items, np.array([row])
        before, after = items.picture(row, None), items.picture(row, at)
        still, moved = (items.outputs(rows, each)[0] for each in (None, at))
        moved = moved.masked_fill(self.masks(rows, at)[0] < 0, UNSCORED)
        return [
            self._drawn(before, self.masks(rows, None)[0], items.name(row)),
            self._drawn(before, still, f"IoU {percent(scores[0])}"),
            self._drawn(after, moved, f"IoU {percent(scores[1])}")._replace(wrong=True),
        ]

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        rows = np.array([row])
        labels = outputs[0].masked_fill(self.masks(rows, at)[0] < 0, UNSCORED)
        caption = f"IoU {percent(self.values.get(SCORE, at, rows)[0])}"
        return Shown(self._drawn(self.items.picture(row, at, side), labels, caption))

    def _drawn(self, picture: Array, labels: Tensor, caption: str) -> ExamplePicture:
        legend = self.maps.legend(labels, self.class_names)
        return ExamplePicture(self.maps.overlay(picture, labels), caption, legend=legend)

    def _names_of_classes(self) -> list[str]:
        """A name for each class that a mask may have."""
        given, stated = self.task.class_names, self.items.reader.model.output_names or ()
        count = self.maps.classes
        if given is not None and count not in (0, len(given)):
            raise ValueError(
                f"class_names has {len(given)} names, and the model has {count} classes. "
                "Give one for each, from class 0 on, the background included."
            )
        names = given or [each[0] for each in stated if len(stated) == count]
        return [*names, *map(str, range(len(names), count or MOST_CLASSES))]

    def _score(self, row: int, predicted: Array, mask: Array, at: SweepStep | None) -> float:
        """One image's mean IoU. Each class's own is noted, and where the new mistakes go."""
        both, true, answered = counts = self.maps.pixel_counts(predicted, mask)
        found, rows = ious(*counts), np.array([row])
        for code in np.flatnonzero(true).tolist():
            self.values.put(class_channel(code), at, rows, found[code])
        wrong = answered - both
        if at is None:
            self._wrong_before[row] = wrong
            if not self.has_targets:
                self._classes_of[int(self.items.index_of(rows)[0])] = np.flatnonzero(true)
        else:
            before = self._wrong_before[row][: len(wrong)]
            wrong[: len(before)] -= before
            if wrong.max(initial=0) > 0:
                self.values.put(ANSWER, at, rows, wrong.argmax())
        return mean_iou(counts)

    def masks(self, rows: Array, at: SweepStep | None, predicted: bool = False) -> Tensor:
        """The masks (n, height, width) as they lie at one step.

        Without any, or if `predicted`, the untransformed answers take their place.
        """
        predicted = predicted or not self.has_targets
        frame, warp = self.frame, warp_at(*self.items.sweep_and_value(at))
        window = (slice(None), *frame.window())
        if not predicted:
            indices, data = self.items.index_of(rows).tolist(), self.items.data_at(at)
            masks = self.items.kept(
                ("masks", data), rows, lambda: torch.stack([self._framed(data, i) for i in indices])
            )
        else:
            answers = self.items.outputs(rows, None)
            masks = answers.new_full((len(rows), *frame.shape[1:]), UNSCORED)
            masks[window] = answers
        # With border="crop" the reference is zoomed too, and so is a prediction for it already.
        reference = warp_at(*self.items.sweep_and_value(None))
        is_zoomed = reference is not None and reference.sampling.border == "crop"
        if warp and (at is not None or (is_zoomed and not predicted)):
            moved = (move_labels(each, warp, UNSCORED, is_zoomed and predicted) for each in masks)
            masks = torch.stack(list(moved))
        return masks[window]

    def _read(self, index: int) -> Array:
        assert self._reader is not None
        labels = self._reader.classes(index)
        if index not in self._classes_of:
            self._classes_of[index] = self.maps.classes_in(labels)
        return labels

    def _framed(self, data: Dataset, index: int) -> Tensor:
        """The mask of the image at `index` of some `data`, resized as that image is."""
        assert isinstance(data, ImageSet)
        mask = self._read(index) if data is self._data else self._reader_of(data).classes(index)
        height, width = data.shown_size(index)
        if abs(mask.shape[0] * width / height - mask.shape[1]) > 1 + width / height:
            raise DataError(
                f"{data.name(index)} is {height} × {width} pixels when upright, and its mask "
                f"{mask.shape[0]} × {mask.shape[1]}. Give masks of their images' shape and "
                "orientation."
            )
        fitted = torch.from_numpy(self.frame.fit_mask(mask, UNSCORED))
        return fitted if self.maps.overlapping else fitted.short()
