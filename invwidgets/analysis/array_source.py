"""Features that the user has computed."""

from typing import Any

import numpy as np
import torch

from invwidgets.analysis.class_mapping import Head, head_of_labels
from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.source import Reading, check_analysis_size, first_broken
from invwidgets.data.dataset import Labels, encode
from invwidgets.data.sampling import Sample
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.similarity.tiles import Matrix
from invwidgets.transforms.sweep import check_values
from invwidgets.validation import Array, as_array, finite, numeric, whole


class ArraySource:
    """Features that the user computed; `analyze_features` explains the arguments."""

    def __init__(
        self,
        features: Array,
        labels: Labels,
        values: Any,
        reference: Any,
        predictions: Any,
        sample: Sample,
        device: torch.device,
    ) -> None:
        self._device = device
        self.sample, self.notes, self.idle = sample, list[str](), list[int]()
        self.head: Head | None = None
        self.labelled = True
        self.settings: dict[str, Any] = {}
        values = check_values(values)
        steps, count, width = features.shape
        if len(values) != steps:
            raise ValueError(
                f"The lengths differ: features for {steps} transforms but {len(values)} values. "
                "Give features of shape (τ, n, d) and τ values."
            )
        self._features = list(features)
        slot = self._place_reference(reference, values)
        identity = float(values[slot]) if slot < steps else None
        about = ("given features", "the given array", width, "transform", "")
        self.info = AnalysisInfo(*about, values, slot, labels.names, identity)
        check_analysis_size(self.info, len(sample), Matrix(features[0]).dtype.itemsize)
        self.meter = ProgressTracker(self.info.slots * len(sample))
        self._chosen: list[Array] = []
        if predictions is not None:
            array = as_array("predictions", predictions)
            if array.shape != (steps, count):
                raise ValueError(
                    f"predictions must hold a label for each transform and image, shape "
                    f"{(steps, count)}, not {array.shape}. For scores, pass their argmax."
                )
            outputs, codes = encode("predictions", array.ravel(), array.size)
            self.head = head_of_labels("the given predictions", outputs, labels)
            self._chosen = list(codes.reshape(steps, count))
            if slot == steps:
                self._chosen.append(self._chosen[self._nearest_to_reference()])

    def load(self, check_cancelled: CancelCheck) -> None:
        pass

    def begin(self, check_cancelled: CancelCheck) -> Reading:
        return self.read(self.info.reference, check_cancelled)

    def read(self, slot: int, check_cancelled: CancelCheck) -> Reading:
        check_cancelled()
        indices = self.sample.indices
        home = Matrix(self._features[slot], indices)
        features = home.read(self._device)
        if (row := first_broken(features)) is not None:
            raise ValueError(
                f"The features of image {indices[row]} are NaN or infinite at the transform with "
                f"index {slot}. Replace them, or leave that image out."
            )
        self.meter.record(slot, len(indices), None)
        return Reading(features, self._chosen[slot][indices] if self._chosen else None, home)

    def name(self, index: int) -> str:
        return f"image {index}"

    def _place_reference(self, reference: Any, values: Array) -> int:
        if reference is None:
            usual = [value for value in (0, 1) if value in values]
            if not usual:
                raise ValueError(
                    "The values include neither 0 nor 1, so it is unclear which features are "
                    "untransformed. Pass reference=, as an index into values or an (n, d) array."
                )
            self.notes.append(f"The value {usual[0]} is taken as the reference.")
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

    def _nearest_to_reference(self) -> int:
        *swept, reference = (Matrix(each) for each in self._features)
        untransformed = reference.read(self._device)
        gaps = [float((each.read(self._device) - untransformed).abs_().sum()) for each in swept]
        index = int(np.argmin(gaps))
        if gaps[index] > 0:
            self.notes.append(
                "There are no predictions for the reference, so flips are counted from the value "
                f"{self.info.value_labels[index]}, whose features are nearest to it."
            )
        return index
