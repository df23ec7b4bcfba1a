"""Where an analysis gets the features of each slot: from a model, or from the user's array."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from invwidgets.analysis.class_mapping import ClassMapper, Head, given_head
from invwidgets.analysis.classification import classes_of, task_name
from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.size import AnalysisSize, check_analysis_size
from invwidgets.analysis.stages import ALL_STAGES, Stages
from invwidgets.data.labels import Labels, encode
from invwidgets.data.sampling import Sample, take, with_copies_joined
from invwidgets.features.reader import FeatureReader, first_non_finite_row
from invwidgets.metrics.calibration import shipped
from invwidgets.models.extractor import FeatureBatch
from invwidgets.options import FitOptions
from invwidgets.runtime.hashing import content_key
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.moments import check_width
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep, check_values
from invwidgets.validation import Array, as_array, finite, numeric, whole


class SlotFeatures(NamedTuple):
    """The n images of an analysis at one slot."""

    features: torch.Tensor  # (n, d), contiguous, on the analysis's device
    predicted_outputs: Array | None  # (n,) indices of the head's outputs
    stored: Matrix | None = None  # where the features can be read again, if anywhere
    no_op: bool = False  # whether the transform changes no pixel, though this is not the reference
    notes: tuple[str, ...] = ()


class Source(Protocol):
    """The features of one sample of images at each slot, and all that is known about them."""

    info: AnalysisInfo
    sample: Sample
    head: Head | None
    labelled: bool  # False if the classes are pseudo-labels
    notes: tuple[str, ...]
    settings: dict[str, Any]  # its part of the result's
    device: torch.device

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""

    def image_name(self, index: int) -> str:
        """What to call the image at `index` of the user's data."""


class OnCpu:
    """Another `Source`, whose features are brought to the CPU since the GPU ran out of memory."""

    def __init__(self, source: Source) -> None:
        self._source, self.device = source, torch.device("cpu")
        self.info, self.sample, self.head = source.info, source.sample, source.head
        self.labelled, self.settings = source.labelled, source.settings
        note = "The GPU ran out of memory, so the layers and CKA were computed on the CPU."
        self.notes: tuple[str, ...] = (*source.notes, note)
        if isinstance(source, ArraySource):  # Its features need not go there and back.
            source.device = self.device

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""
        read = self._source.read(slot, check_cancelled)
        return read._replace(features=read.features.cpu())

    def image_name(self, index: int) -> str:
        """What the other source calls the image at `index`."""
        return self._source.image_name(index)


class ModelSweep:
    """A model under a sweep, on the first `count` readable images of `order`.

    Creating it refuses what cannot work, before any features are computed.

    Attributes:
        info: What is analyzed. It has no class names yet if the images have no labels.
        slot_values: The sweep's value at each slot; None stands for no transform at all.
        progress: Counts the passes of all sources made from it.
        task: The model's, as `check` names it.
    """

    def __init__(
        self,
        name: str,
        reader: FeatureReader,
        sweep: Sweep,
        order: Sample,
        count: int,
        options: FitOptions,
        stages: Stages = ALL_STAGES,
    ) -> None:
        self.reader, self.sweep, self.options, self.order = reader, sweep, options, order
        inputs, extractor, labels = reader.inputs, reader.extractor, reader.inputs.data.labels
        self.task = task_name(reader.model, inputs.data, reader.options)
        self.count = len(take(order, labels, count, options.holdout))
        self.slot_values, self.class_mapper = slot_values(sweep), ClassMapper(reader)
        self.progress = ProgressTracker(len(self.slot_values) * count)
        self._decoded: dict[int, tuple[Sample, tuple[str, ...]]] = {}
        self.info = AnalysisInfo(
            model=name,
            layer=extractor.description,
            width=extractor.width,
            transform=sweep.name,
            unit=sweep.unit,
            values=sweep.values,
            reference=self.slot_values.index(sweep.identity),
            class_names=labels.names if labels else (),
            identity=sweep.identity,
            operation=sweep.fn if isinstance(sweep.fn, Operation) else None,
            layers=tuple(extractor.layers),
        )
        size = AnalysisSize(
            images=count,
            steps=len(sweep),
            lambdas=options.rows,
            classes=len(self.info.class_names),
            width=extractor.width,
            image_bytes=inputs.decoded_bytes,
        )
        fits_paths = stages.paths or (stages.predictions and not self.class_mapper.outputs)
        if fits_paths:
            check_width(extractor.width)
        check_analysis_size(size, fits_paths, stages.probes)

    @property
    def settings(self) -> dict[str, Any]:
        """How the features are got, as a result's `settings` hold it."""
        inputs, options, operation = self.reader.inputs, self.reader.options, self.info.operation
        preprocess = options.preprocess
        return {
            "data": inputs.data.origin,
            "task": options.task,
            "layer": options.layer,
            "pool": options.pool,
            "precision": options.precision,
            "preprocess": None if preprocess is None else getattr(preprocess, "__name__", "given"),
            "size": options.size,
            "value_range": inputs.data.value_range,
            "frame": list(inputs.frame.shape),
            "transform_options": operation.to_settings() if operation else None,
        }

    def decode(self, count: int, check_cancelled: CancelCheck) -> tuple[Sample, tuple[str, ...]]:
        """The first `count` readable images, and notes on how they were read."""

        def on_image(found: int) -> None:
            self.progress.record_decoded(found)
            check_cancelled()

        if count in self._decoded:
            return self._decoded[count]
        inputs = self.reader.inputs
        try:
            positions, notes = inputs.readable(self.order.indices, count, on_image)
        finally:
            if self.progress.decoded is not None:
                self.progress.record_decoded(None)
        sample = self.order.part(positions)
        if notes and count == self.count:
            take(sample, inputs.data.labels, len(sample), self.options.holdout)
            self.progress.total = len(self.slot_values) * len(sample)
        sample = with_copies_joined(sample, inputs.digests(sample.indices))
        self._decoded[count] = sample, (*notes, *inputs.notes_on(sample.indices))
        return self._decoded[count]

    def read(self, sample: Sample, slot: int, check_cancelled: CancelCheck) -> FeatureBatch:
        """The features of `sample` at one slot."""
        value = self.slot_values[slot]
        return self.reader.read(sample.indices, self.sweep, value, check_cancelled, self.progress)

    def disk_key(self) -> str | None:
        """Stands in any kernel for the finished analysis; None if that cannot be told beforehand.

        That is so for images in files too, since decoding them all would hold up the first draft,
        and for a segmenter, since the key does not cover masks.
        """
        if self.reader.inputs.needs_decoding or self.task == "segmentation":
            return None
        sample, data = self.order.part(slice(self.count)), self.reader.inputs.data
        features = self.reader.disk_key(sample.indices, self.sweep)
        if features is None:
            return None
        classes = (self.reader.options.head_classes, self.class_mapper.output_names)
        labels = data.labels and data.labels.classes
        info = vars(replace(self.info, layers=()))
        rest = (vars(sample), self.options.to_settings(), self.settings, self.reader.inputs.notes)
        return content_key([features, classes, labels, data.names, info, rest, vars(shipped())])


class ModelSource:
    """The `Source` for the first `count` images of a `ModelSweep`; by default for all of them.

    Creating it decodes them and reads the reference, which settles the classes and the head.
    """

    def __init__(
        self, model: ModelSweep, check_cancelled: CancelCheck, count: int | None = None
    ) -> None:
        self._model, inputs = model, model.reader.inputs
        sample, reading_notes = model.decode(count or model.count, check_cancelled)
        reference = model.read(sample, model.info.reference, check_cancelled)
        labels, seed = inputs.data.labels, model.options.seed
        classes = classes_of(labels, model.class_mapper, sample.indices, reference, seed)
        task, assumed = _task_in_words(model, classes.head)
        description = model.reader.describe(task)
        self.info = replace(model.info, class_names=classes.names, description=description)
        self.sample, self.head = replace(sample, codes=classes.codes), classes.head
        self.labelled, self.device = inputs.data.labels is not None, model.reader.device
        self.notes = (
            *inputs.notes,
            *reading_notes,
            *inputs.padding_notes(model.sweep),
            *model.reader.extractor.notes,
            *classes.notes,
            *assumed,
        )
        self.settings = model.settings
        self._first_rows = reference.features[: model.reader.chunk_size].clone()
        self._unread = {self.info.reference: reference}

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features, from a cache or from the model."""
        model = self._model
        batch = self._unread.pop(slot, None) or model.read(self.sample, slot, check_cancelled)
        predicted = None
        if self.head and batch.outputs is not None:
            predicted = self.head.ranked(batch.outputs.cpu().numpy())[:, 0]
        return SlotFeatures(
            features=batch.features,
            predicted_outputs=predicted,
            no_op=slot != self.info.reference and self._changes_nothing(slot, batch.features),
            notes=model.reader.cache.disk.notes,
        )

    def image_name(self, index: int) -> str:
        """The name of the file at `index` of the user's data, or else its number."""
        return self._model.reader.inputs.data.name(index)

    def _changes_nothing(self, slot: int, features: torch.Tensor) -> bool:
        model, reference = self._model, self._first_rows
        # Equal pixels give equal features, so pixels need a look only if those agree.
        if (features[: len(reference)] - reference).abs().max() > 1e-3 * reference.abs().max():
            return False
        value = model.sweep.values[slot].item()
        return not model.reader.inputs.changes_pixels(self.sample.indices, model.sweep, value)


class ArraySource:
    """The `Source` for features that the user computed; `analyze_features` explains them."""

    def __init__(
        self,
        features: Array,
        labels: Labels,
        values: Any,
        *,
        reference: Any,
        predictions: Any,
        sample: Sample,
        device: torch.device,
    ) -> None:
        self.sample, self.device, self.labelled = sample, device, True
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
            self._predicted = list(codes.reshape(steps, count))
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


def _task_in_words(model: ModelSweep, head: Head | None) -> tuple[str, tuple[str, ...]]:
    """What the analysis takes the model for, and a note if that is only an assumption."""
    reader, scores = model.reader, model.reader.extractor.scores
    if model.task != "classification":
        return f"{model.task}; in the views of classes, a sparse layer stands in for a head", ()
    if head and scores:
        if head.comparable or scores.evidence == "stated":
            return head.description, ()
        return head.description, (
            "The model's last linear layer is assumed to be a classifier's head. If it is an "
            'embedding\'s projection, the flips mean nothing: pass task="embedding".',
        )
    task = "none of its own, so a sparse layer stands in for a head"
    note = 'To ask whether an embedding still finds its images, pass task="embedding".'
    if reader.extractor.gives_maps:
        note = (
            "The model's output is a map, and is assumed to be features. If it is a segmenter's, "
            'which should move with the image, pass task="segmentation".'
        )
    return task, (note,) if reader.options.layer is None else ()


def slot_values(sweep: Sweep) -> list[float | None]:
    """The sweep's values, and then its identity if that is not among them."""
    values = sweep.values.tolist()
    return values if sweep.identity in values else [*values, sweep.identity]
