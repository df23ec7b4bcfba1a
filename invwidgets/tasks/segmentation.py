"""The task of a segmenter."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.data.dataset import ChangedItemError, Dataset
from invwidgets.data.frame import Frame
from invwidgets.data.images import ImageSet, pixel_digest
from invwidgets.data.masks import read_mask
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.modalities.images import ImageModality, apply_transform
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.outputs import Axes, has_channels_last, main_tensor
from invwidgets.options import StudyOptions
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.tasks.base import ExamplePicture, Scorer, Task, refuse_detector
from invwidgets.tasks.chance import AT_CHANCE, clearly_above
from invwidgets.tasks.items import ScoredItems, SweepStep, in_words
from invwidgets.tasks.values import ANSWER, class_channel
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.geometric import move_labels
from invwidgets.transforms.sweep import Sweep, factors_of, is_built_in, warp_at
from invwidgets.validation import Array, whole
from invwidgets.wording import percent

_MOST_CLASSES = 2**15
_UNSCORED = -1  # a pixel that has no class, or is out of view
_WHITE = 255
_VALUES_TRIED = 9  # of a user's sweep, to see whether it moves pixels
_SPARE_MASKS = 5000  # beyond the sample, that are searched for rare classes
_COLORS = np.frombuffer(
    bytes.fromhex("1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"), np.uint8
).reshape(-1, 3)


@dataclass(frozen=True)
class Segmentation(Task):
    """An image's score is its mean IoU with its mask, which moves as the image does.

    Without masks, its untransformed prediction is its mask.

    Args:
        ignore: The value of a mask's pixels that are not scored. 255 is the object all the same
            where a two-class mask has only 0 and 255, and a class if the model has that many.
        class_names: The names of the classes, from class 0 on. None takes those that the model's
            library states.
        output: The index, key or function that picks the maps from what the model returns.
    """

    ignore: int = _WHITE
    class_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["ignore"] = whole("ignore", self.ignore, -(2**15))
        if isinstance(names := self.class_names, str | Mapping | Set):
            raise TypeError(f"class_names must be a list of names from class 0 on, not {names!r}.")
        vars(self)["class_names"] = None if names is None else tuple(map(str, names))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings.items() if name != "class_names"}

    @property
    def score_name(self) -> str:
        return "mean IoU"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        return data.targets is not None or "ForSemanticSegmentation" in type(model.call).__name__

    def check_data(self, data: Dataset, count: int) -> None:
        if not isinstance(data, ImageSet):
            raise ValueError('Segmentation needs images. With layout="raw", pass your own score=.')

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        assert isinstance(inputs, ImageModality)
        for factor in factors_of(sweep):
            if not is_built_in(factor) and _moves_pixels(factor, inputs.frame):
                raise ValueError(
                    f"The transform {factor.name!r} moves pixels, and masks move only with the "
                    "built-in sweeps. Use one of those, or pass a score= that moves the masks too."
                )
        geometries = filter(None, map(geometry_of, factors_of(sweep)))
        if all(each.interpolation == "nearest" for each in geometries):
            return ()
        return (
            "Resampling blurs fine detail, which can cost even an exactly equivariant model a "
            'few points. A sweep with interpolation="nearest" moves pixels unchanged.',
        )

    def decoder(self, trial: Trial) -> Decoder:
        refuse_detector(trial)
        assert isinstance(trial.inputs, ImageModality)
        tensor = main_tensor(trial.trace.output)[0]
        if tensor.ndim not in (3, 4) or len(tensor) != trial.count:
            raise ValueError(
                "A segmenter must return scores (n, classes, height, width) or labels (n, height, "
                f"width), but for {trial.count} images this gives {tuple(tensor.shape)}. Choose "
                "another task=, or wrap the model in a function that returns one of those."
            )
        last = has_channels_last(trial.options.pool, trial.trace.output_axes or Axes())
        maps = _as_maps(tensor, last)
        are_floats, low, high = maps.is_floating_point(), maps.min(), maps.max()
        if maps.shape[1] == 1 and are_floats and low >= 0 and high > 1 and maps.equal(maps.round()):
            raise ValueError(
                "The segmenter returns one channel of floats that look like class numbers. Return "
                "them as integers, with .long(), or return a channel of scores for each class."
            )
        return _LabelMaps(
            classes=max(2, maps.shape[1]) if maps.shape[1] > 1 or are_floats else 0,
            threshold=0.5 if low >= 0 and high <= 1 else 0.0,
            channels_last=last,
            size=trial.inputs.window_size,
        )

    def scorer(self, items: ScoredItems) -> Scorer:
        return _SegmentationScorer(self, items)


@dataclass(frozen=True, kw_only=True)
class _LabelMaps(Decoder):
    """Gives the class of each pixel (n, height, width), over the part of the frame that is seen."""

    classes: int  # how many the model scores; 0 if it returns labels
    threshold: float  # of a single channel of scores
    channels_last: bool
    size: tuple[int, int]

    def decode(self, selected: Any) -> Any:
        maps = _as_maps(selected.detach(), self.channels_last)
        if self.classes == 0:
            return _resized(maps[:, 0], self.size).short()
        return torch.stack([self._best(each.float()) for each in maps])

    def _best(self, scores: Tensor) -> Tensor:
        if scores.shape[1:] != self.size:
            scores = functional.interpolate(scores[None], self.size, mode="bilinear")[0]
        return (scores[0] > self.threshold if len(scores) == 1 else scores.max(0)[1]).short()


class _SegmentationScorer(Scorer):
    task: Segmentation
    example_rows, scores_padding = ("mask", "untransformed", "transformed"), False
    scores_classes = True
    mistakes = "In {share} of the images that lose, the new mistakes are mostly called {name}."

    def __init__(self, task: Segmentation, items: ScoredItems) -> None:
        super().__init__(task, items)
        inputs, decoder = items.inputs, items.reader.extractor.decoder
        assert isinstance(inputs, ImageModality) and isinstance(decoder, _LabelMaps)
        self._data, self._frame, self._classes = inputs.data, inputs.frame, decoder.classes
        self.has_targets = items.data.targets is not None
        self._ignored = None if self._classes > task.ignore == _WHITE else task.ignore
        self._white_is_object, self._mask_digests = False, dict[int, bytes]()
        against = "its own untransformed predictions"
        if self.has_targets:
            inspected = (np.unique(self._read(at)) for at in self._data.inspected_indices())
            seen, against = set(np.concatenate(list(inspected)).tolist()), "masks"
            is_black_and_white = seen - {task.ignore} <= {0, _WHITE} <= seen
            self._white_is_object = self._classes <= 2 and is_black_and_white
            if self._white_is_object:
                against += ", where 255 is class 1"
            elif self._ignored in seen:
                against += f", where {self._ignored} is not scored"
        classes = f" into {self._classes:,} classes" if self._classes else ""
        self.description = f"segmentation{classes}, by mean IoU with {against}"
        if inputs.user_preprocess is not None:
            self.notes = ("Outputs are laid over the whole image, so preprocess must not crop it.",)
        self.class_names = self.answer_names = self._names_of_classes()
        self._classes_of: dict[int, Array] = {}  # by an image's position in the data
        self._wrong_before: dict[int, Array] = {}  # by row, the pixels that each class wrongly gets
        self._gains_over_chance, self._seen = list[float](), 0
        # For each class, the summed scores of a model that always names it.
        self._constant_scores = defaultdict[int, float](float)

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        predicted, masks = self._labels(outputs), self._masks(rows, at)
        scores = np.array(
            [self._score(*each, at) for each in zip(rows, predicted, masks, strict=True)]
        )
        for row in rows[np.isnan(scores)][:1]:
            raise ValueError(
                f"No pixel of {self.items.name(row)} has a class and is in view, {in_words(at)}. "
                "Narrow the range, or leave that image out."
            )
        if at is None and rows[0] == self._seen:  # The rows of slices would bias these.
            self._seen += len(rows)
            for mask in masks.numpy():
                classes, pixels = np.unique(mask[mask >= 0], return_counts=True)
                for each, share in zip(classes.tolist(), pixels / pixels.sum(), strict=True):
                    self._constant_scores[each] += share / len(classes)
            if len(masks) > 1:
                others = [mean_iou(*pair) for pair in zip(predicted.roll(1, 0), masks, strict=True)]
                self._gains_over_chance += (scores - others).tolist()
        return scores

    @property
    def predicts_classes(self) -> bool:
        return not self.has_targets

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        searched = indices[: len(self.items) + (_SPARE_MASKS if self.has_targets else 0)].tolist()
        for index in searched if self.has_targets else ():
            if index not in self._classes_of:
                self.items.before_read()
                self._classes_read(index)
        found = [self._classes_of[index] for index in searched]
        return np.arange(len(found)).repeat(list(map(len, found))), np.concatenate(found)

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return "Mean IoU 100 % by definition, against its own untransformed predictions."
        return f"Mean IoU {percent(score)}, on {images}."

    def obstacle(self, reference: Array) -> str | None:
        if all_the_same := super().obstacle(reference):
            return all_the_same
        gains = np.array(self._gains_over_chance)
        beats_shuffled = gains.mean() > 3 * gains.std() / np.sqrt(len(gains))
        constant = max(self._constant_scores.values()) / self._seen
        beats_constant = clearly_above(float(reference.mean()), constant, variance=0)
        return None if beats_shuffled and beats_constant else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, rows = self.items, np.array([row])
        before, after = items.picture(row, None), items.picture(row, at)
        still, moved = (self._labels(items.outputs(rows, each))[0] for each in (None, at))
        moved = moved.masked_fill(self._masks(rows, at)[0] < 0, _UNSCORED)
        return [
            ExamplePicture(_overlay(before, self._masks(rows, None)[0]), items.name(row)),
            ExamplePicture(_overlay(before, still), f"IoU {percent(scores[0])}"),
            ExamplePicture(_overlay(after, moved), f"IoU {percent(scores[1])}", True),
        ]

    def _names_of_classes(self) -> list[str]:
        """A name for each class that a mask may have."""
        given, stated = self.task.class_names, self.items.reader.model.output_names or ()
        if given is not None and self._classes not in (0, len(given)):
            raise ValueError(
                f"class_names has {len(given)} names, and the model has {self._classes} classes. "
                "Give one for each, from class 0 on, the background included."
            )
        names = given or [each[0] for each in stated if len(stated) == self._classes]
        return [*names, *map(str, range(len(names), self._classes or _MOST_CLASSES))]

    def _score(self, row: int, predicted: Tensor, mask: Tensor, at: SweepStep | None) -> float:
        """One image's mean IoU. Each class's own is noted, and where the new mistakes go."""
        both, true, answered = _pixel_counts(predicted, mask)
        ious, rows = _ious(both, true, answered), np.array([row])
        for code in np.flatnonzero(true).tolist():
            self.values.put(class_channel(code), at, rows, ious[code])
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
        return _mean(ious)

    def _labels(self, maps: Tensor) -> Tensor:
        return maps.clamp(max=1) if self._white_is_object else maps

    def _masks(self, rows: Array, at: SweepStep | None) -> Tensor:
        """The masks (n, height, width) as they lie at one step."""
        frame, warp = self._frame, warp_at(*self.items.sweep_and_value(at))
        window = (slice(None), *frame.window())
        if self.has_targets:
            indices = self.items.index_of(rows).tolist()
            masks = self.items.kept(
                "masks", rows, lambda: torch.stack([*map(self._framed, indices)])
            )
        else:
            masks = torch.full((len(rows), *frame.shape[1:]), _UNSCORED).short()
            masks[window] = self.items.outputs(rows, None)
        # With border="crop" the reference is zoomed too, and so is a prediction for it already.
        zooms = warp is not None and warp.sampling.border == "crop" and self.has_targets
        if warp and (at is not None or zooms):
            moved = (move_labels(each, warp, _UNSCORED, not self.has_targets) for each in masks)
            masks = torch.stack(list(moved))
        return masks[window]

    def _read(self, index: int) -> Array:
        assert self._data.targets is not None
        mask = read_mask(self._data.targets[index], self._data.name(index))
        if self._mask_digests.setdefault(index, found := pixel_digest(mask)) != found:
            raise ChangedItemError(f"The mask of {self._data.name(index)}")
        return mask

    def _framed(self, index: int) -> Tensor:
        """The mask of the image at `index` of the data, resized and cut as that image is."""
        mask, (height, width) = self._classes_read(index), self._data.shown_size(index)
        name = self._data.name(index)
        if abs(mask.shape[0] * width / height - mask.shape[1]) > 1 + width / height:
            raise ValueError(
                f"{name} is {height} × {width} pixels when upright, and its mask {mask.shape[0]} × "
                f"{mask.shape[1]}. Give masks of their images' shape and orientation."
            )
        return torch.from_numpy(self._frame.fit_mask(mask, _UNSCORED)).short()

    def _classes_read(self, index: int) -> Array:
        """The class of each pixel of the mask at `index` of the data, as the model numbers them."""
        mask, name = self._read(index), self._data.name(index)
        is_object = self._white_is_object & (mask == _WHITE)
        mask = np.select([is_object, mask == self._ignored], [1, _UNSCORED], mask)
        if mask.max() >= (self._classes or _MOST_CLASSES):
            raise ValueError(
                f"The mask of {name} holds the class {mask.max()}, and the model has "
                f"{self._classes}. Number the classes from 0, and do not save masks as JPEG. If "
                f"that marks unscored pixels, pass task=tasks.Segmentation(ignore={mask.max()})."
            )
        mask = mask.clip(_UNSCORED).astype(np.int16)
        if index not in self._classes_of:
            self._classes_of[index] = np.flatnonzero(np.bincount(mask[mask >= 0]))
        return mask


def _as_maps(output: Tensor, channels_last: bool) -> Tensor:
    """A segmenter's `output` as (n, channels, height, width)."""
    if output.ndim == 3:
        return output[:, None]
    return output.movedim(-1, 1) if channels_last else output


def mean_iou(predicted: Tensor, mask: Tensor) -> float:
    """The mean IoU over the classes that either map has where the `mask` is scored; else NaN."""
    return _mean(_ious(*_pixel_counts(predicted, mask)))


def _pixel_counts(predicted: Tensor, mask: Tensor) -> list[Array]:
    """For each class, the scored pixels that both maps have, that `mask` has, and the other has."""
    scored = mask.numpy() >= 0
    truth, answer = mask.numpy()[scored], predicted.numpy()[scored].clip(0)
    classes = max(int(truth.max(initial=0)), int(answer.max(initial=0))) + 1
    return [
        np.bincount(each, minlength=classes) for each in (truth[truth == answer], truth, answer)
    ]


def _ious(both: Array, true: Array, answered: Array) -> Array:
    """Each class's IoU; NaN for one that neither map has."""
    either = true + answered - both
    return both / np.where(either > 0, either, np.nan)


def _mean(ious: Array) -> float:
    known = ious[~np.isnan(ious)]
    return float(known.mean()) if len(known) else np.nan


def _resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Label `maps` (n, height, width) at another `size`."""
    if maps.shape[1:] == size:
        return maps
    return functional.interpolate(maps[None].float(), size, mode="nearest-exact")[0].short()


def _overlay(picture: Array, labels: Tensor) -> Array:
    """`picture` in gray, with a color for each class but the first, and dark where unscored."""
    classes = _resized(labels[None], picture.shape[1:])[0].numpy()
    colors = _COLORS[(classes - 1) % len(_COLORS)].transpose(2, 0, 1)
    gray = np.broadcast_to(picture.mean(0), colors.shape)
    shown = np.select([classes > 0, classes == 0], [0.4 * gray + 0.6 * colors, gray], 0.3 * gray)
    return shown.round().astype(np.uint8)


def _moves_pixels(sweep: Sweep, frame: Frame) -> bool:
    """Whether a spot of light ends up elsewhere in the picture, at some of the sweep's values."""
    pictures = torch.full((2, *frame.shape), 0.3)
    top, left = frame.height // 5, frame.width // 3
    pictures[1, :, top : top + frame.height // 8 + 1, left : left + frame.width // 8 + 1] = 0.7

    def place(value: float | None) -> Tensor | None:
        """The spot's middle, in pixels of the frame; None if it has faded or spread."""
        plain, spotted = apply_transform(pictures, sweep, value, torch.device("cpu"))
        light = (spotted - plain).abs().sum(0)
        bright = (light > light.max() / 2).nonzero()
        if not 0 < len(bright) < light.numel() / 8:
            return None
        return (
            (bright.float().mean(0) + 0.5)
            * torch.tensor(frame.shape[1:])
            / torch.tensor(light.shape)
        )

    start = place(None)
    values = [sweep.values[step].item() for step in coarse_to_fine(len(sweep), 0)[:_VALUES_TRIED]]
    places = [each for each in map(place, values) if each is not None]
    return any(start is not None and (each - start).abs().max() > 0.9 for each in places)
