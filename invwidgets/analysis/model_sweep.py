"""A study under one sweep: what is analyzed, and how its features are read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.size import AnalysisSize, check_analysis_size
from invwidgets.data.sampling import Sample, shuffled, take, with_copies_joined
from invwidgets.features.cache import FeatureCache
from invwidgets.features.extractor import FeatureBatch
from invwidgets.metrics.calibration import shipped
from invwidgets.models.names import RAW_PIXELS
from invwidgets.options import FitOptions
from invwidgets.runtime.hashing import content_digest
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.scores.setup import require_sound_setup
from invwidgets.sparse.moments import check_width
from invwidgets.study import Study
from invwidgets.tasks import Classification, Embedding
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array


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
            **({"class_names": names} if (names := getattr(task, "class_names", None)) else {}),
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
        has_features = options.asks_for_features or study.name == RAW_PIXELS
        if study.task == Classification() and not has_features:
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
        self,
        sample: Sample,
        slot: int,
        check_cancelled: CancelCheck,
        points: torch.Tensor | None = None,
    ) -> Iterator[tuple[Array, FeatureBatch]]:
        """Each chunk of `sample`, as positions in the data, with what it gives at one slot."""
        reader, indices, value = self.reader, sample.indices, self.slot_values[slot]
        batches = reader.chunks(indices, self.sweep, value, check_cancelled, self.progress, points)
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


def slot_values(sweep: Sweep) -> list[float | None]:
    """The sweep's values, and then its identity if that is not among them."""
    values = sweep.values.tolist()
    return values if sweep.identity in values else [*values, sweep.identity]
