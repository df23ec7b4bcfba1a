"""Where an analysis gets the features of each slot: from a model, or from the user's array."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.predictions import HeadKind, Predictions, TaskInfo
from invwidgets.analysis.pseudo_labels import pseudo_labels
from invwidgets.analysis.size import AnalysisSize, check_analysis_size
from invwidgets.data.labels import Labels, encode
from invwidgets.data.sampling import Sample, shuffled, take, with_copies_joined
from invwidgets.features.cache import FeatureCache
from invwidgets.features.extractor import FeatureBatch, first_non_finite_row
from invwidgets.metrics.calibration import shipped
from invwidgets.models.names import RAW_PIXELS
from invwidgets.options import FitOptions
from invwidgets.runtime.hashing import content_digest
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.examples import preview_of
from invwidgets.scores.findings import PreviewFindings
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.setup import require_sound_setup
from invwidgets.scores.table import ScoreTable
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.moments import check_width
from invwidgets.study import Study
from invwidgets.tasks import Classification, Embedding
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.class_mapping import Head, given_head
from invwidgets.tasks.classification import ClassScorer, NoHeadError
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, axis_of, check_values
from invwidgets.validation import Array, as_array, finite, numeric, whole

_ASSUMED_HEAD = (
    "The model's last linear layer is assumed to be a classifier's head. If it is an embedding's "
    'projection, the flips mean nothing: pass task="embedding".'
)
_TOP_1_ELSEWHERE = "top_k applies to the head and a new one. Sparse layers and probes count top-1."
_NO_TASK = 'To ask whether an embedding still finds its images, pass task="embedding".'
_MAY_BE_A_SEGMENTER = (
    "The model's output is a map. If it is a segmenter's, which should move with the image, pass "
    'task="segmentation". If it holds features, pass pool="mean".'
)


class SlotFeatures(NamedTuple):
    """The n images of an analysis at one slot."""

    features: torch.Tensor  # (n, d), contiguous, on the analysis's device
    predicted: Array | None  # (n,) indices into the head's names; −1 for an unscored image
    stored: Matrix | None = None  # where the features can be read again, if anywhere
    no_op: bool = False  # whether the transform changes no pixel, though this is not the reference
    notes: tuple[str, ...] = ()


class Source(Protocol):
    """The features of one sample of images at each slot, and all that is known about them."""

    info: AnalysisInfo
    sample: Sample
    head: Head | None
    head_kind: HeadKind
    labelled: bool  # False if the classes are pseudo-labels
    notes: tuple[str, ...]
    settings: dict[str, Any]  # its part of the result's
    device: torch.device

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""

    def scores(self, predictions: Predictions) -> tuple[ScoreTable, TaskInfo]:
        """The scores of the slots that have been read, whose `predictions` these are."""

    def evidence(self, predictions: Predictions) -> Evidence:
        """What the `scores` show, once all slots have been read."""

    def preview(self) -> PreviewFindings | None:
        """What the model gets and answers; None if there is no model."""

    def image_name(self, index: int) -> str:
        """What to call the image at `index` of the user's data."""


class OnCpu:
    """Another `Source`, whose features are brought to the CPU since the GPU ran out of memory."""

    def __init__(self, source: Source) -> None:
        self._source, self.device = source, torch.device("cpu")
        note = "The GPU ran out of memory, so the layers and CKA were computed on the CPU."
        self.notes: tuple[str, ...] = (*source.notes, note)
        if isinstance(source, ArraySource):  # Its features need not go there and back.
            source.device = self.device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""
        read = self._source.read(slot, check_cancelled)
        return read._replace(features=read.features.cpu())


class ModelSweep:
    """A study under a sweep. Creating it makes the trial passes, and refuses what cannot work.

    Attributes:
        info: What is analyzed. It has no class names yet if the images have no labels.
        slot_values: The sweep's value at each slot; None stands for no transform at all.
        progress: Counts the passes of all sources made from it.
        notes: On what the sweep does to the images, and to the task.
    """

    def __init__(
        self, study: Study, sweep: Sweep, options: FitOptions, cache: FeatureCache
    ) -> None:
        self.study, self.sweep, self.options, labels = study, sweep, options, study.data.labels
        self.count = len(take(study.order, labels, study.count, options.holdout))
        self.reader = study.reader(sweep, cache)
        inputs, extractor = self.reader.inputs, self.reader.extractor
        self.notes = (*inputs.notes_on_sweep(sweep), *study.task.check_sweep(inputs, sweep))
        self.slot_values = slot_values(sweep)
        self.progress = ProgressTracker(len(self.slot_values) * self.count)
        self._decoded: dict[int, tuple[Sample, tuple[str, ...]]] = {}
        self.info = AnalysisInfo(
            model=study.name,
            layer=extractor.description,
            width=extractor.width,
            transform=sweep.name,
            unit=sweep.unit,
            values=sweep.values,
            reference=self.slot_values.index(sweep.identity),
            class_names=labels.names if labels else (),
            identity=sweep.identity,
            operation=sweep.fn if isinstance(sweep.fn, Operation) else None,
            words=axis_of(sweep).words if conditions_of(sweep) else (),
            layers=tuple(extractor.layers),
        )

    @property
    def settings(self) -> dict[str, Any]:
        """How the features are got, as a result's `settings` hold it."""
        data, options, task = self.study.data, self.study.options, self.study.task
        preprocess, operation = options.preprocess, self.info.operation
        return {
            "data": data.origin,
            "task": "auto" if (options.task, options.score) == ("auto", None) else task.name,
            **task.settings,
            "output": "given" if callable(task.output) else task.output,
            "by": [each.by for each in data.slicings],
            "max_slice_drop": options.max_slice_drop,
            "layer": options.layer,
            "pool": options.pool,
            "precision": options.precision,
            "preprocess": getattr(preprocess, "__name__", "given")
            if callable(preprocess)
            else preprocess,
            "size": options.size,
            "value_range": getattr(data, "value_range", None),
            "frame": list(self.reader.inputs.shape),
            "transform_options": operation.to_settings() if operation else None,
        }

    def check_setup(self, check_cancelled: CancelCheck) -> None:
        """Stop if the model does not get what it was trained on."""
        require_sound_setup(self.study, self.reader, check_cancelled)

    def check_task(self, check_cancelled: CancelCheck) -> None:
        """Refuse a model whose task is unknown, as a check does, unless asked for features."""
        study, options = self.study, self.study.options
        asks_for_features = options.layer is not None or options.pool != "auto"
        if study.task == Classification() and not (asks_for_features or study.name == RAW_PIXELS):
            order = shuffled(study.order, self.count, options.seed)
            items = ScoredItems(
                self.reader, self.sweep, order, self.count, study.order.group_of, check_cancelled
            )
            if doubt := study.task.scorer(items).doubt:
                raise ValueError(doubt)

    def check_size(self) -> None:
        """Refuse an analysis that is too large, now that the number of features is known."""
        check_width(self.info.width)
        size = AnalysisSize(
            images=self.count,
            steps=len(self.sweep),
            lambdas=self.options.rows,
            classes=len(self.info.class_names),
            width=self.info.width,
            image_bytes=self.reader.inputs.decoded_bytes,
        )
        check_analysis_size(size)

    def decode(self, count: int, check_cancelled: CancelCheck) -> tuple[Sample, tuple[str, ...]]:
        """The first `count` readable images, and notes on how they were read."""

        def on_image(found: int) -> None:
            self.progress.record_decoded(found)
            check_cancelled()

        if count in self._decoded:
            return self._decoded[count]
        inputs, order = self.reader.inputs, self.study.order
        try:
            positions, notes = inputs.readable(order.indices, count, on_image)
        finally:
            if self.progress.decoded is not None:
                self.progress.record_decoded(None)
        sample = order.part(positions)
        if notes and count == self.count:
            take(sample, inputs.data.labels, len(sample), self.options.holdout)
            self.progress.total = len(self.slot_values) * len(sample)
        sample = with_copies_joined(sample, inputs.digests(sample.indices))
        self._decoded[count] = sample, (*notes, *inputs.notes_on(sample.indices))
        return self._decoded[count]

    def chunks(
        self, sample: Sample, slot: int, check_cancelled: CancelCheck
    ) -> Iterator[tuple[Array, FeatureBatch]]:
        """Each chunk of `sample`, as positions in the data, with what it gives at one slot."""
        reader, indices, value = self.reader, sample.indices, self.slot_values[slot]
        batches = reader.chunks(indices, self.sweep, value, check_cancelled, self.progress)
        return zip(reader.split(indices), batches, strict=True)

    def features(self, sample: Sample, slot: int, check_cancelled: CancelCheck) -> torch.Tensor:
        """The features (n, d) of `sample` at one slot."""
        return torch.cat([each.features for _, each in self.chunks(sample, slot, check_cancelled)])

    def disk_key(self) -> str | None:
        """Stands in any kernel for the finished analysis; None if that cannot be told beforehand.

        That is so for images in files too, since decoding them all would hold up the first draft,
        and for a task that reads more than the sample and its labels.
        """
        study, inputs = self.study, self.reader.inputs
        is_plain = isinstance(study.task, Classification | Embedding) and study.task.output is None
        sample, labels = study.order.part(slice(self.count)), study.data.labels
        features = (
            is_plain
            and not inputs.decoded_bytes
            and self.reader.disk_key(sample.indices, self.sweep)
        )
        if not features:
            return None
        classes = (study.options.head_classes, study.model.output_names, labels and labels.classes)
        info, options = vars(replace(self.info, layers=())), self.options.to_settings()
        rest = (vars(sample), options, self.settings, inputs.notes, vars(shipped()))
        slices = [vars(each) for each in study.data.slicings], labels and labels.codes
        return content_digest([slices, features, classes, study.data.names, info, rest])


class ModelSource:
    """The `Source` for the first `count` images of a `ModelSweep`; by default for all of them.

    Creating it decodes them and reads the reference, which settles the classes and the head. The
    task scores each slot as it is read. Unless `is_scored`, only a classifier's does.
    """

    head_kind: HeadKind = "own"

    def __init__(
        self,
        model: ModelSweep,
        check_cancelled: CancelCheck,
        count: int | None = None,
        is_scored: bool = True,
    ) -> None:
        self._model, reader, study = model, model.reader, model.study
        sample, reading_notes = model.decode(count or model.count, check_cancelled)
        group_of = study.order.group_of
        self._items = ScoredItems(
            reader, model.sweep, sample.indices, len(sample), group_of, check_cancelled, True
        )
        if (weights := sample.weights) is not None:
            self._items.weight_of = np.zeros(len(study.data))
            self._items.weight_of[sample.indices] = weights
        parts = []
        for indices, batch in model.chunks(sample, model.info.reference, check_cancelled):
            self._items.keep_reference(indices, batch)
            parts.append(batch.features)
        features, self.sample = torch.cat(parts), sample
        self._first_rows, self._unread = parts[0], {model.info.reference: features}

        self._classifies = isinstance(study.task, Classification)
        scorer = self._scorer() if is_scored or self._classifies else None
        self.is_in_doubt = self._classifies and (scorer is None or bool(scorer.doubt))
        self._scoring = Scoring(Reference(scorer), model.sweep) if scorer else None
        if self._scoring:
            self._scoring.fill([], len(self._items))
        self._classifier = scorer if isinstance(scorer, ClassScorer) else None
        self.head = self._classifier.head if self._classifier else None
        self.labelled, self.device = study.data.labels is not None, reader.device
        names, self._first_output, label_notes = model.info.class_names, 0, tuple[str, ...]()
        if not self.labelled:
            codes, names, note = pseudo_labels(
                features.cpu().numpy(),
                self._predicted(model.info.reference),
                self.head.names if self.head else (),
                model.options.seed,
            )
            self.sample, self._first_output = replace(sample, codes=codes), len(names)
            self.head = self.head and replace(
                self.head, codes=self.head.codes + len(names), names=names + self.head.names
            )
            label_notes = (note,)
        task, task_notes = self._task_in_words(scorer)
        self.info = replace(model.info, class_names=names, description=reader.describe(task))
        self.notes = (
            *reader.inputs.notes,
            *reading_notes,
            *model.notes,
            *reader.extractor.notes,
            *label_notes,
            *task_notes,
        )
        self.settings = model.settings

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features, from a cache or from the model."""
        model, is_reference = self._model, slot == self.info.reference
        self._items.before_read, features = check_cancelled, self._unread.pop(slot, None)
        if features is None:
            parts, scoring = [], None if is_reference else self._scoring
            for indices, batch in model.chunks(self.sample, slot, check_cancelled):
                if scoring:
                    scoring.record(slot, indices, batch)
                parts.append(batch.features)
            if scoring:  # The task may have chosen images beside ours.
                scoring.fill([slot], len(self._items))
            features = torch.cat(parts)
        return SlotFeatures(
            features=features,
            predicted=self._predicted(slot),
            no_op=not is_reference and self._changes_nothing(slot, features),
            notes=model.reader.notes,
        )

    def scores(self, predictions: Predictions) -> tuple[ScoreTable, TaskInfo]:
        """The task's scores. Only a model that has no task is judged by a sparse layer's."""
        task, scoring = self._model.study.task, self._scoring
        if scoring:
            reference = scoring.reference
            return scoring.table(), TaskInfo(
                name=task.name,
                score_name=task.score_name,
                opening=reference.opening,
                obstacle=reference.scorer.doubt or reference.obstacle,
            )
        table, info = predictions.scored()
        if not self._classifies:
            return table.part(np.arange(0)), replace(info, name=task.name)
        return table, replace(
            info, obstacle=_MAY_BE_A_SEGMENTER if self._gives_maps else info.obstacle
        )

    def evidence(self, predictions: Predictions) -> Evidence:
        """What the `scores` show, also of the slices."""
        study, scoring = self._model.study, self._scoring
        if scoring is None:
            limits = self.info.limits(study.options.max_slice_drop)
            return predictions.evidence(limits, study.data.slicings)
        scoring.reference.find_all_members(with_extras=False)
        limits = scoring.reference.limits(self._model.sweep, 0)
        return replace(complete_evidence(scoring, limits), mistakes=scoring.mistakes())

    def preview(self) -> PreviewFindings:
        """The first images as the model gets them, with its answers if they are scored."""
        return preview_of(self._items, self._scoring.reference.scorer if self._scoring else None)

    def image_name(self, index: int) -> str:
        """The name of the file at `index` of the user's data, or else its number."""
        return self._model.study.data.name(index)

    @property
    def _gives_maps(self) -> bool:
        return self._model.reader.extractor.gives_maps and self._model.study.options.pool == "auto"

    def _scorer(self) -> Scorer | None:
        """None for a model of features alone, for which no task was named or is plain."""
        task = self._model.study.task
        try:
            return task.scorer(self._items)
        except NoHeadError:
            if task != Classification():
                raise
            return None

    def _predicted(self, slot: int) -> Array | None:
        if self._classifier is None:
            return None
        at = None if slot == self._model.info.reference else SweepStep(self._model.sweep, slot)
        rows = self._items.rows_of(self.sample.indices)
        return np.where(rows < 0, -1, self._classifier.answers(rows, at) + self._first_output)

    def _task_in_words(self, scorer: Scorer | None) -> tuple[str, tuple[str, ...]]:
        """What the analysis takes the model for, and the notes on that."""
        study = self._model.study
        if not self._classifies:
            task = scorer.description if scorer else study.task.name
            notes = scorer.notes if scorer else ()
            return f"{task}; in the views of classes, a sparse layer stands in for a head", notes
        if scorer:
            notes = (*scorer.notes, *([_ASSUMED_HEAD] if scorer.doubt else []))
            return scorer.description, notes + (_TOP_1_ELSEWHERE,) * (
                "top_k" in study.task.settings
            )
        notes = (_MAY_BE_A_SEGMENTER if self._gives_maps else _NO_TASK,)
        task = "none of its own, so a sparse layer stands in for a head"
        return task, notes if study.options.layer is None else ()

    def _changes_nothing(self, slot: int, features: torch.Tensor) -> bool:
        model, reference = self._model, self._first_rows
        # Equal pixels give equal features, so pixels need a look only if those agree.
        if (features[: len(reference)] - reference).abs().max() > 1e-3 * reference.abs().max():
            return False
        value = model.sweep.values[slot].item()
        return not model.reader.inputs.changes(self.sample.indices, model.sweep, value)


class ArraySource:
    """The `Source` for features that the user computed; `analyze_features` explains them."""

    head_kind: HeadKind = "given"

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
        self.sample, self.device, self.labelled, self._labels = sample, device, True, labels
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

    def scores(self, predictions: Predictions) -> tuple[ScoreTable, TaskInfo]:
        """Those of the given predictions, or else of a sparse layer."""
        return predictions.scored()

    def evidence(self, predictions: Predictions) -> Evidence:
        """What those show, also of each class."""
        return predictions.evidence(
            self.info.limits(), (), self._labels.codes if self.head else None
        )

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


def slot_values(sweep: Sweep) -> list[float | None]:
    """The sweep's values, and then its identity if that is not among them."""
    values = sweep.values.tolist()
    return values if sweep.identity in values else [*values, sweep.identity]
