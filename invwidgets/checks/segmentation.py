"""The task of a segmenter: an image's mean IoU with its mask, moved as the image was."""

from collections import defaultdict

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor
from torch.nn import functional

from invwidgets.checks.images import CheckedImages, SweepStep, in_words
from invwidgets.checks.task import Shown, Task, TaskOptions
from invwidgets.data.frame import Frame
from invwidgets.data.masks import read_mask
from invwidgets.features.inputs import apply_transform
from invwidgets.metrics.behavior import clearly_above
from invwidgets.metrics.tolerance import ALL_THE_SAME, AT_CHANCE, percent
from invwidgets.models.extractor import Wanted
from invwidgets.runtime.progress import coarse_to_fine
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.geometric import move_labels
from invwidgets.transforms.sweep import Sweep, factors_of, is_built_in, warp_at
from invwidgets.validation import Array

_UNSCORED = -1  # a pixel that has no class, or is out of view
_WHITE = 255
_VALUES_TRIED = 9  # of a user's sweep, to see whether it moves pixels


class Segmentation(Task):
    """Without masks, an image's untransformed prediction is its mask."""

    name, wanted = "segmentation", Wanted(kind="label maps")
    example_rows, scores_padding = ("mask", "untransformed", "transformed"), False

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        super().__init__(images, options)
        frame, self._classes = images.reader.inputs.frame, images.reader.extractor.map_classes
        if not isinstance(frame, Frame):
            raise ValueError('Segmentation needs images. With layout="raw", pass your own score=.')
        self._frame = frame
        self.has_targets = images.data.targets is not None
        self._white_is_object = False
        against = "its own untransformed predictions"
        if self.has_targets:
            seen = np.concatenate(
                [np.unique(self._read(at)) for at in images.data.inspected_indices()]
            )
            self._white_is_object = self._classes <= 2 and set(seen.tolist()) == {0, _WHITE}
            against = "masks"
            if _WHITE in seen and self._classes <= _WHITE:
                against += ", where 255 is " + (
                    "class 1" if self._white_is_object else "not scored"
                )
        classes = f" into {self._classes:,} classes" if self._classes else ""
        self.description = f"segmentation{classes}, by mean IoU with {against}"
        if images.reader.inputs.user_preprocess is not None:
            self.notes = ("Outputs are laid over the whole image, so preprocess must not crop it.",)
        self._first_map: Tensor | None = None
        self._maps_vary, self._gains_over_chance = False, list[float]()
        # For each class, the summed scores of a model that always names it; and how many images.
        self._constant_scores, self._images_scored = defaultdict[int, float](float), 0

    def accept(self, sweep: Sweep) -> tuple[str, ...]:
        for factor in factors_of(sweep):
            if not is_built_in(factor) and _moves_pixels(factor, self._frame):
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

    def score(self, span: slice, at: SweepStep | None) -> Array:
        predicted, masks = self._predicted(span, at), self._masks(span, at)
        scores = np.array([mean_iou(*pair) for pair in zip(predicted, masks, strict=True)])
        for row in np.flatnonzero(np.isnan(scores))[:1]:
            where = in_words(at)
            raise ValueError(
                f"No pixel of {self.images.name(span.start + row)} has a class and is in view, "
                f"{where}. Narrow the range, or leave that image out."
            )
        if at is None:
            self._first_map = predicted[0] if self._first_map is None else self._first_map
            self._maps_vary |= bool((predicted != self._first_map).any())
            for mask in masks.numpy():
                classes, pixels = np.unique(mask[mask >= 0], return_counts=True)
                for each, share in zip(classes.tolist(), pixels / pixels.sum(), strict=True):
                    self._constant_scores[each] += share / len(classes)
            self._images_scored += len(masks)
            if len(masks) > 1:
                others = [mean_iou(*pair) for pair in zip(predicted.roll(1, 0), masks, strict=True)]
                self._gains_over_chance += (scores - others).tolist()
        return scores

    def opening(self, score: float) -> str:
        if not self.has_targets:
            return "Mean IoU 100 % by definition, against its own untransformed predictions."
        return f"Mean IoU {percent(score)}."

    def obstacle(self, reference: Array) -> str | None:
        if not self._maps_vary:
            return ALL_THE_SAME
        gains = np.array(self._gains_over_chance)
        beats_shuffled = gains.mean() > 3 * gains.std() / np.sqrt(len(gains))
        constant = max(self._constant_scores.values()) / self._images_scored
        beats_constant = clearly_above(float(reference.mean()), constant, variance=0)
        return None if beats_shuffled and beats_constant else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        images, span = self.images, slice(row, row + 1)
        before, after = images.picture(row, None), images.picture(row, at)
        moved = self._predicted(span, at)[0].masked_fill(self._masks(span, at)[0] < 0, _UNSCORED)
        return [
            Shown(_overlay(before, self._masks(span, None)[0]), images.name(row)),
            Shown(_overlay(before, self._predicted(span, None)[0]), f"IoU {percent(scores[0])}"),
            Shown(_overlay(after, moved), f"IoU {percent(scores[1])}", True),
        ]

    def _predicted(self, span: slice, at: SweepStep | None) -> Tensor:
        """The model's label maps (n, height, width), over the part of the frame that it sees."""

        def read() -> Tensor:
            maps = self.images.read(span, at).outputs
            assert maps is not None
            if self._white_is_object:
                maps = maps.clamp(max=1)
            return _resized(maps.cpu(), self._frame.crop or self._frame.shape[1:])

        return self.images.kept("predicted", span, read) if at is None else read()

    def _masks(self, span: slice, at: SweepStep | None) -> Tensor:
        """The masks (n, height, width) as they lie at one step."""
        frame, warp = self._frame, warp_at(*self.images.sweep_and_value(at))
        window = (slice(None), *frame.window())
        if self.has_targets:
            indices = self.images.indices[span].tolist()
            masks = self.images.kept(
                "masks", span, lambda: torch.stack([*map(self._framed, indices)])
            )
        else:
            masks = torch.full((span.stop - span.start, *frame.shape[1:]), _UNSCORED).short()
            masks[window] = self._predicted(span, None)
        # With border="crop" the reference is zoomed too, and so is a prediction for it already.
        zooms = warp is not None and warp.sampling.border == "crop" and self.has_targets
        if warp and (at is not None or zooms):
            moved = (move_labels(each, warp, _UNSCORED, not self.has_targets) for each in masks)
            masks = torch.stack(list(moved))
        return masks[window]

    def _read(self, index: int) -> Array:
        data = self.images.data
        assert data.targets is not None
        return read_mask(data.targets[index], data.name(index))

    def _framed(self, index: int) -> Tensor:
        """The mask of the image at `index` of the data, resized and cut as that image is."""
        mask, data = self._read(index), self.images.data
        (height, width), name = data.shown_size(index), data.name(index)
        if abs(mask.shape[0] * width / height - mask.shape[1]) > 1 + width / height:
            raise ValueError(
                f"{name} is {height} × {width} pixels when upright, and its mask {mask.shape[0]} × "
                f"{mask.shape[1]}. Give masks of their images' shape and orientation."
            )
        if self._classes <= _WHITE:
            mask = np.where(mask == _WHITE, 1 if self._white_is_object else _UNSCORED, mask)
        if mask.max() >= (self._classes or 2**15):
            raise ValueError(
                f"The mask of {name} holds the class {mask.max()}, and the model has "
                f"{self._classes}. Number the classes from 0, mark unscored pixels with 255, and "
                "do not save masks as JPEG."
            )
        return torch.from_numpy(self._frame.fit_mask(mask.clip(_UNSCORED), _UNSCORED)).short()


def mean_iou(predicted: Tensor, mask: Tensor) -> float:
    """The mean IoU over the classes that either map has where the `mask` is scored; else NaN."""
    scored = mask.numpy() >= 0
    truth, answer = mask.numpy()[scored], predicted.numpy()[scored].clip(0)
    if len(truth) == 0:
        return np.nan
    classes = max(int(truth.max()), int(answer.max())) + 1
    both, true, answered = (
        np.bincount(each, minlength=classes) for each in (truth[truth == answer], truth, answer)
    )
    either = true + answered - both
    return float(np.mean(both[either > 0] / either[either > 0]))


def _resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Label `maps` (n, height, width) at another `size`."""
    if maps.shape[1:] == size:
        return maps
    return functional.interpolate(maps[None].float(), size, mode="nearest-exact")[0].short()


def _overlay(picture: Array, labels: Tensor) -> Array:
    """`picture` in gray, with a color for each class but the first, and dark where unscored."""
    classes = _resized(labels[None], picture.shape[1:])[0].numpy()
    colors = 255 * np.asarray(colormaps["tab10"]((classes - 1) % 10))[..., :3].transpose(2, 0, 1)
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
