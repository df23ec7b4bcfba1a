"""A detector's output as one table of detections for each image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.boxes import Categories, are_shares, has_objects
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.photos import PhotoModality
from invwidgets.models.detectors import CONTRACT, Postprocess, detections_of, input_size
from invwidgets.models.preprocessing import OutputNames
from invwidgets.tasks.box_matching import iou
from invwidgets.tasks.class_mapping import NameIndex
from invwidgets.validation import Array, as_array

# The columns of a table. Boxes are shares of the image's sides, so they hold at any size.
BOX, CONFIDENCE, LABEL = slice(4), 4, 5
# A label that is given as a text becomes this number plus its place among the decoder's `names`.
TEXT_LABELS = 2**20

_USUAL_LABELS = 91
_SLACK = 0.01  # of the image, by which rounding may turn a box inside out


@dataclass(frozen=True, kw_only=True)
class BoxDecoder(Decoder):
    """Gives a table (detections, 6) for each image, the most confident first."""

    has_maps, pooling = True, "pooled over each true box"

    names: OutputNames  # the texts that may stand for each label
    labels: int  # how many there are at the most, as far as that is known
    layer: str | None  # whose map gives the default features
    postprocess: Postprocess | None = field(repr=False)

    @classmethod
    def of(cls, trial: Trial) -> "BoxDecoder":
        """For outputs like the `trial`'s."""
        inputs, given = trial.inputs, trial.options.head_classes
        assert isinstance(inputs, PhotoModality)
        is_listed = given is not None and not isinstance(given, Mapping)
        names: OutputNames = tuple((str(each),) for each in given) if is_listed else ()
        counts = [len(names), len(trial.model.output_names or ())]
        if inputs.data.targets is not None and has_objects(inputs.data):
            categories = inputs.data.targets[0].categories
            names = texts_of(categories, given)
            counts += [len(names) + 1, min(1024, max(categories.ids or (0,)) + 1)]
        try:
            detections_of(trial.trace.output, (trial.count, *inputs.shape), inputs.postprocess)
        except ValueError as error:
            is_assumed = trial.options.task == "auto" and not trial.model.stated_task
            raise ValueError(
                f"{error}{' If it is no detector, name its task=.' * is_assumed}"
            ) from None
        return cls(
            names=names,
            labels=max(counts) or _USUAL_LABELS,
            layer=_widest_map(trial),
            postprocess=inputs.postprocess,
        )

    def select(self, output: Any) -> Any:
        return output

    def decode(self, selected: Any, shape: tuple[int, ...]) -> list[Tensor]:
        found = detections_of(selected, shape, self.postprocess)
        return [torch.from_numpy(self._table(each, input_size(shape))) for each in found]

    def feature_layer(self) -> str | None:
        return self.layer

    def features_of(self, output: Any, shape: tuple[int, ...], points: Tensor | None) -> Tensor:
        """For a model without layers: each label's best confidence, times its IoU with the box."""
        decoded, regions = self.decode(output, shape), np.tile([0.0, 0, 1, 1], (shape[0], 1, 1))
        regions = regions if points is None else (points.numpy() + 1) / 2
        features = np.zeros((len(decoded), self.labels, regions.shape[1]), np.float32)
        for own, table, places in zip(features, map(np.asarray, decoded), regions, strict=True):
            strengths = iou(table[:, None, BOX], places) * table[:, [CONFIDENCE]]
            labels = table[:, LABEL].astype(np.int64) % TEXT_LABELS
            np.maximum.at(own, labels.clip(max=self.labels - 1), strengths)
        found = torch.from_numpy(features.transpose(0, 2, 1).copy())
        return found[:, 0] if points is None else found

    def _table(self, found: Mapping[str, Any], size: tuple[int, int]) -> Array:
        boxes, scores, labels = (as_array(key, found[key]) for key in ("boxes", "scores", "labels"))
        if boxes.size != 4 * scores.size or scores.size != labels.size:
            raise ValueError(
                f"The model returns boxes of shape {boxes.shape}, with {scores.size} scores and "
                f"{labels.size} labels. {CONTRACT}"
            )
        if labels.dtype.kind in "OUS":
            labels = self._numbered(labels.ravel())
        table = np.column_stack([boxes.reshape(-1, 4), scores.ravel(), labels.ravel()])
        # Outputs of a fixed length are padded with rows like these.
        table = table[(table[:, CONFIDENCE] != 0) & (table[:, LABEL] >= 0)].astype(np.float32)
        table = table[np.argsort(-table[:, CONFIDENCE], kind="stable")]
        if len(table):
            self._check(table, size)
        table[:, BOX] /= np.tile(size[::-1], 2)
        return table

    def _numbered(self, texts: Array) -> Array:
        if not self.names:
            raise ValueError(
                "The model's labels are texts, and the data has no annotations. Pass those, as in "
                "(folder, 'annotations.json'), or list all the texts in head_classes=."
            )
        index = NameIndex(self.names)
        places = [(index.find(each) or [len(self.names)])[0] for each in texts.tolist()]
        return TEXT_LABELS + np.array(places, np.int64)

    @staticmethod
    def _check(table: Array, size: tuple[int, int]) -> None:
        boxes, scores = table[:, BOX], table[:, CONFIDENCE]
        if scores[0] > 1 + 1e-4 or scores[-1] < 0:
            raise ValueError(
                f"The model gives a score of {scores[0 if scores[0] > 1 else -1]:.3g}. Scores must "
                "be confidences from 0 to 1. Make those in the task's output=."
            )
        if are_shares(boxes, size):
            raise ValueError(f"The model's boxes lie from 0 to 1. {CONTRACT}")
        is_inverted = (boxes[:, 2:] < boxes[:, :2] - 1 - _SLACK * max(size)).any(1)
        for box in boxes[is_inverted & (scores >= 0.1)][:1]:
            raise ValueError(
                f"The model returns the box {box.round().tolist()}, whose last two numbers may be "
                f"a width and a height. {CONTRACT}"
            )


def texts_of(categories: Categories, given: Any) -> OutputNames:
    """The texts that stand for each class: its name, what `head_classes` says, or else none."""
    if not isinstance(given, Mapping):
        return tuple((name,) for name in categories.names)
    own = (np.ravel(np.array(given.get(name, []), object)) for name in categories.names)
    return tuple(tuple(each for each in labels if isinstance(each, str)) or ("",) for labels in own)


def _widest_map(trial: Trial) -> str | None:
    """The last of the maps with the most channels, which is where a backbone ends."""
    maps = [each for each in trial.trace.layers if each.name and len(each.shape) == 3]
    maps = [each for each in maps if "backbone" in each.name] or maps
    widths = {each.name: each.shape[-1 if each.axes.channels_last else 0] for each in maps}
    widest = max(widths.values(), default=0)
    return next((name for name in reversed(widths) if widths[name] == widest), None)
