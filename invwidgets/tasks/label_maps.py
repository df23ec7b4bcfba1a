"""A segmenter's output as the classes of each pixel, and how two such maps compare.

A map holds each pixel's class, or if classes overlap a bit for each class that the pixel has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.images import ImageModality
from invwidgets.models.heads import are_probabilities, check_probabilities
from invwidgets.models.layers import Layer, submodules
from invwidgets.models.outputs import Axes, as_maps, has_channels_last, main_tensor
from invwidgets.validation import Array

UNSCORED = -1  # a pixel that has no class, or is out of view
WHITE = 255
MOST_CLASSES = 2**15

_MOST_OVERLAPPING = 24  # bits, which float32 holds exactly while a map is resized or moved
_COLORS = np.frombuffer(
    bytes.fromhex(
        "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 ffdd00 17becf 000080 "
        "bcbd22 98df8a ff9896 c5b0d5 006d5b ffbb78 7b0051 9edae5 5c5c00 ff00cc"
    ),
    np.uint8,
).reshape(-1, 3)
_UNCOLORED = "#bbbbbb"


@dataclass(frozen=True, kw_only=True)
class LabelMaps(Decoder):
    """Gives the maps (n, height, width), over the part of the frame that the model sees."""

    has_maps, pooling = True, "at pixels that move with the mask"

    classes: int  # how many the model scores; 0 if it returns labels
    threshold: float | None  # above which a channel gives its class; None takes the highest
    overlapping: bool
    channels_last: bool
    size: tuple[int, int]

    @classmethod
    def of(cls, trial: Trial, overlapping: bool | None) -> "LabelMaps":
        """For outputs like the `trial`'s. Those that are unclear are refused."""
        assert isinstance(trial.inputs, ImageModality)
        output = trial.trace.output
        if isinstance(output, list | tuple) and len(
            {getattr(e, "shape", None) for e in output}
        ) < len(output):
            raise ValueError(
                f"The model returns {len(output)} maps of one shape, as one with several stages "
                "does. Say which is its answer, as in task=iw.tasks.Segmentation(output=-1)."
            )
        tensor = main_tensor(output)[0]
        if tensor.ndim not in (3, 4) or len(tensor) != trial.count:
            raise ValueError(
                "A segmenter must return scores (n, classes, height, width) or labels (n, height, "
                f"width), but for {trial.count} images this gives {tuple(tensor.shape)}. Choose "
                "another task=, or pick one of those with the task's output=."
            )
        last = has_channels_last(trial.options.pool, trial.trace.output_axes or Axes())
        maps, threshold = as_maps(tensor, last), None
        channels, are_shares = maps.shape[1], are_probabilities(maps)
        if channels > 1 and overlapping is None and trial.inputs.data.targets is None:
            _refuse_sigmoids(maps)
        if overlapping and channels > _MOST_OVERLAPPING:
            raise ValueError(
                f"The model has {channels} classes, and at most {_MOST_OVERLAPPING} may overlap. "
                "Check some at a time, with the task's output=."
            )
        if overlapping or (channels == 1 and maps.is_floating_point()):
            are_bytes = maps.min() >= 0 and maps.max() == WHITE
            if not (are_bytes or are_shares) and maps.min() >= 0 and maps.equal(maps.round()):
                raise ValueError(
                    "The segmenter returns one channel of floats that look like class numbers. "
                    "Return them as integers, with .long(), or a channel of scores for each class."
                )
            threshold = WHITE / 2 if are_bytes else 0.5 if are_shares else 0.0
        return cls(
            classes=channels if overlapping or channels > 1 else 0 if threshold is None else 2,
            threshold=threshold,
            overlapping=bool(overlapping),
            channels_last=last,
            size=trial.inputs.window_size,
        )

    @property
    def in_words(self) -> str:
        """How the outputs are read, for a description."""
        kind = {None: "", 0: "logits", 0.5: "probabilities"}.get(self.threshold, "bytes")
        classes = f" into {self.classes:,}{' overlapping' * self.overlapping} classes" * bool(
            self.classes
        )
        return f"segmentation{classes}" + (
            f", from {kind} above {self.threshold:g}" if kind else ""
        )

    def head(self, trial: Trial) -> Layer | None:
        """The last convolution that gives the output's channels, but not an auxiliary head's."""
        channels = as_maps(main_tensor(trial.trace.output)[0], self.channels_last).shape[1]
        modules = submodules(trial.model.call)
        fitting = (
            layer
            for layer in reversed(trial.trace.layers)
            if isinstance(modules[layer.module], nn.Conv2d)
            and layer.shape[0] == channels
            and "aux" not in layer.module
        )
        return next(fitting, None) if self.classes else None

    def feature_source(self, trial: Trial) -> Layer | None:
        return self.head(trial)

    def logits(self, output: Any) -> Tensor:
        """A model's `output` as logits (n, height, width, channels), at the masks' size."""
        maps = as_maps(main_tensor(output)[0], self.channels_last).float()
        if self.threshold:
            maps = (maps / (2 * self.threshold)).logit(1e-6)
        elif self.threshold is None and are_probabilities(maps):
            maps = maps.clamp(min=1e-12).log()
        if maps.shape[2:] != self.size:
            maps = functional.interpolate(maps, self.size, mode="bilinear")
        return maps.movedim(1, -1)

    def labels(self, logits: Tensor) -> Tensor:
        """What a map would hold at pixels with those `logits` (…, channels)."""
        if self.threshold is None:
            return logits.argmax(-1)
        return ((logits > 0) << torch.arange(logits.shape[-1], device=logits.device)).sum(-1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy less the soft mean IoU, of n images' `logits` (n, pixels, channels)."""
        scored, labels = (labels >= 0)[..., None], labels.long().clamp(min=0)
        channels = torch.arange(logits.shape[-1], device=logits.device)
        if self.threshold is None:
            truth, logs = (labels[..., None] == channels) & scored, logits.log_softmax(-1)
            entropy, shares = -(logs * truth).sum(), logs.exp() * scored
        else:
            truth = (labels[..., None] >> channels & 1).bool() & scored
            logs = functional.logsigmoid(torch.where(truth, logits, -logits))
            entropy, shares = -(logs * scored).sum(), logits.sigmoid() * scored
        both, true = (shares * truth).sum(1), truth.sum(1)
        overlaps = both / (shares.sum(1) + true - both).clamp(min=1)
        return entropy / scored.sum().clamp(min=1) - overlaps.sum() / (true > 0).sum().clamp(min=1)

    def decode(self, selected: Any, shape: tuple[int, ...]) -> Any:
        maps = as_maps(selected.detach(), self.channels_last)
        if self.classes == 0:
            is_black_and_white = ((maps == 0) | (maps == WHITE)).flatten(1).all(1)
            maps = torch.where(is_black_and_white[:, None, None], maps[:, 0] > 0, maps[:, 0].long())
            return resized(maps, self.size).short()
        if self.threshold == 0.5:
            check_probabilities(maps.float())
        return torch.stack([self._classes(each.float()) for each in maps])

    def pixel_counts(self, predicted: Array, mask: Array) -> list[Array]:
        """For each class, the scored pixels that both maps have, that `mask` has, and the other."""
        scored = mask >= 0
        truth, answer = mask[scored], predicted[scored].clip(0)
        if self.overlapping:
            bits = 1 << np.arange(self.classes)
            return [
                np.array([np.count_nonzero(each & bit) for bit in bits])
                for each in (truth & answer, truth, answer)
            ]
        classes = max(int(truth.max(initial=0)), int(answer.max(initial=0))) + 1
        return [
            np.bincount(each, minlength=classes) for each in (truth[truth == answer], truth, answer)
        ]

    def classes_in(self, labels: Array) -> Array:
        """The classes that some pixel of a map of `labels` has."""
        scored = labels[labels >= 0]
        if self.overlapping:
            return np.flatnonzero(np.bitwise_or.reduce(scored) >> np.arange(self.classes) & 1)
        return np.flatnonzero(np.bincount(scored))

    def single(self, labels: Array) -> Array:
        """One class for each pixel. Of overlapping ones it is the last, and they count from 1."""
        return np.where(labels > 0, np.frexp(labels)[1], labels) if self.overlapping else labels

    def legend(self, labels: Tensor, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
        """The name and the color of each class that an `overlay` of `labels` shows."""
        classes = np.unique(self.single(labels.numpy())).tolist()
        colors = (f"#{_COLORS[(each - 1) % len(_COLORS)].tobytes().hex()}" for each in classes)
        return tuple(
            (names[each - self.overlapping], color if each else _UNCOLORED)
            for each, color in zip(classes, colors, strict=True)
            if each >= self.overlapping
        )

    def overlay(self, picture: Array, labels: Tensor) -> Array:
        """`picture` in gray, with a color for each class but the first, and dark where unscored."""
        classes = self.single(resized(labels[None], picture.shape[1:])[0].numpy())
        colors = _COLORS[(classes - 1) % len(_COLORS)].transpose(2, 0, 1)
        gray = np.broadcast_to(picture.mean(0), colors.shape)
        shown = np.select(
            [classes > 0, classes == 0], [0.4 * gray + 0.6 * colors, gray], 0.3 * gray
        )
        return shown.round().astype(np.uint8)

    def _classes(self, scores: Tensor) -> Tensor:
        if scores.shape[1:] != self.size:
            scores = functional.interpolate(scores[None], self.size, mode="bilinear")[0]
        if self.threshold is None:
            return scores.max(0)[1].short()
        bits = 1 << torch.arange(len(scores), device=scores.device)[:, None, None]
        return (
            ((scores > self.threshold) * bits)
            .sum(0)
            .to(torch.int32 if self.overlapping else torch.int16)
        )


def ious(both: Array, true: Array, answered: Array) -> Array:
    """Each class's IoU, from its `pixel_counts`; NaN for one that neither map has."""
    either = true + answered - both
    return both / np.where(either > 0, either, np.nan)


def mean_iou(counts: list[Array]) -> float:
    """The mean over the classes that either map has; 1 if neither has any."""
    found = ious(*counts)
    return float(np.nanmean(found)) if np.isfinite(found).any() else 1.0


def resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Label `maps` (n, height, width) at another `size`."""
    if maps.shape[1:] == size:
        return maps
    return functional.interpolate(maps[None].float(), size, mode="nearest-exact")[0].int()


def _refuse_sigmoids(maps: Tensor) -> None:
    if are_probabilities(maps) and (maps.float().sum(1) - 1).abs().mean() > 0.05:
        raise ValueError(
            "The segmenter's scores lie from 0 to 1 and do not add up to 1, as after a sigmoid for "
            "each class. If its classes may overlap, pass "
            "task=iw.tasks.Segmentation(overlapping=True). If the highest wins, pass "
            "task=iw.tasks.Segmentation(overlapping=False)."
        )
