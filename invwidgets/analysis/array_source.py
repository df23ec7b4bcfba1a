"""The source of an analysis of features that the user has computed."""

from typing import Any

import numpy as np

from invwidgets.analysis.cures import CureTrial, ReadFeatures
from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.predictions import HeadKind, Predictions, TaskInfo
from invwidgets.analysis.sources import SlotFeatures
from invwidgets.data.labels import Labels, encode
from invwidgets.data.sampling import Sample
from invwidgets.features.extractor import first_non_finite_row
from invwidgets.runtime.placement import Placement
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.table import ScoreTable
from invwidgets.similarity.tiles import Matrix
from invwidgets.tasks.class_mapping import Head, given_head
from invwidgets.transforms.sweep import check_values
from invwidgets.validation import Array, as_array, finite, numeric, whole


class ArraySource:
    """The `Source` for features that the user computed; `analyze_features` explains them."""

    head_kind: HeadKind = "given"
    classifies = True

    def __init__(
        self,
        features: Array,
        labels: Labels,
        values: Any,
        *,
        reference: Any,
        predictions: Any,
        sample: Sample,
        placement: Placement,
    ) -> None:
        self.sample, self.rows, self.labelled, self._labels = sample, sample, True, labels
        self.placement, self.device = placement, placement.device
        self.head: Head | None = None
        self.notes: tuple[str, ...] = ()
        self.settings: dict[str, Any] = {}
        values, (steps, count, width) = check_values(values), features.shape
        if len(values) != steps:
            raise ValueError(
                f"The lengths differ: features for {steps} transforms but {len(values)} values. "
                "Give features of shape (τ, n, d) and τ values."
            )
        self._features = list(features)
        slot = self._reference_slot(reference, values)
        self.info = AnalysisInfo(
            model="given features",
            layer="the given array",
            width=width,
            transform="transform",
            unit="",
            values=values,
            reference=slot,
            class_names=labels.names,
            identity=float(values[slot]) if slot < steps else None,
        )
        self.progress = ProgressTracker(self.info.slots * len(sample))
        self._predicted: list[Array] = []
        if predictions is not None:
            array = as_array("predictions", predictions)
            if array.shape != (steps, count):
                raise ValueError(
                    f"predictions must hold a label for each value and image, shape "
                    f"{(steps, count)}, not {array.shape}. For scores, pass their argmax."
                )
            outputs, codes = encode("predictions", array.ravel(), array.size)
            self.head = given_head(outputs, labels)
            self._predicted = list(self.head.codes[codes].reshape(steps, count))
            if slot == steps:
                self._predicted.append(self._predicted[self._step_nearest_to_reference()])

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features. They stay in the user's array, which may be a mapped file."""
        check_cancelled()
        indices = self.sample.indices
        stored = Matrix(self._features[slot], indices)
        features = stored.read(self.device)
        if (row := first_non_finite_row(features)) is not None:
            raise ValueError(
                f"The features of image {indices[row]} are NaN or infinite at the transform with "
                f"index {slot}. Replace them, or leave that image out."
            )
        self.progress.record(slot, len(indices), None)
        predicted = self._predicted[slot][indices] if self._predicted else None
        return SlotFeatures(features, predicted, stored)

    def scores(self, predictions: Predictions | None) -> tuple[ScoreTable, TaskInfo]:
        """Those of the given predictions, or else of a sparse layer."""
        assert predictions is not None
        return predictions.scored()

    def evidence(self, predictions: Predictions | None) -> Evidence:
        """What those show, also of each class."""
        assert predictions is not None
        return predictions.evidence(
            self.info.limits(), (), self._labels.codes if self.head else None
        )

    def answers(self, check_cancelled: CancelCheck) -> None:
        """The predictions say all."""

    def try_cure(self, read: ReadFeatures, check_cancelled: CancelCheck) -> CureTrial:
        """There is no other task."""
        return CureTrial(None)

    def preview(self) -> None:
        """There is no model, and there are no images."""

    def image_name(self, index: int) -> str:
        """The number of the image at `index`, in words."""
        return f"image {index}"

    def _reference_slot(self, reference: Any, values: Array) -> int:
        if reference is None:
            usual = [value for value in (0, 1) if value in values]
            if not usual:
                raise ValueError(
                    "The values include neither 0 nor 1, so it is unclear which features are "
                    "untransformed. Pass reference=, as an index into values or an (n, d) array."
                )
            self.notes += (f"The value {usual[0]} is taken as the reference.",)
            return values.tolist().index(usual[0])
        if np.ndim(numeric("reference", reference)) == 0:
            what = "reference, an index into values,"
            return whole(what, reference, -len(values), len(values) - 1) % len(values)
        array = finite("reference features", reference)
        if array.shape != self._features[0].shape:
            raise ValueError(
                f"reference must be an index into values, or features of shape "
                f"{self._features[0].shape}, not {array.shape}."
            )
        self._features.append(array)
        return len(values)

    def _step_nearest_to_reference(self) -> int:
        *swept, reference = (Matrix(each) for each in self._features)
        untransformed = reference.read(self.device)
        gaps = [float((each.read(self.device) - untransformed).abs_().sum()) for each in swept]
        step = int(np.argmin(gaps))
        if gaps[step] > 0:
            self.notes += (
                "There are no predictions for the reference, so flips are counted from the value "
                f"{self.info.value_labels[step]}, whose features are nearest to it.",
            )
        return step
