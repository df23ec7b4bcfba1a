"""The source of an analysis of a model: its features, and what its task scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from invwidgets.analysis.box_rows import BoxRows
from invwidgets.analysis.cures import CureTrial, ReadFeatures, try_cure
from invwidgets.analysis.model_sweep import ModelSweep
from invwidgets.analysis.pixel_rows import PixelRows
from invwidgets.analysis.predictions import HeadKind, Predictions, TaskInfo
from invwidgets.analysis.pseudo_labels import pseudo_labels
from invwidgets.analysis.sources import SlotFeatures
from invwidgets.analysis.task_answers import TaskAnswers
from invwidgets.analysis.task_pictures import answers_of
from invwidgets.features.extractor import FeatureBatch
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.examples import preview_of
from invwidgets.scores.findings import PreviewFindings
from invwidgets.scores.scoring import Reference, Scoring
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks import Classification
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.class_mapping import Head
from invwidgets.tasks.classification import ClassScorer, NoHeadError
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.segmentation import SegmentationScorer
from invwidgets.validation import Array

ASSUMED_HEAD = (
    "The model's last linear layer is assumed to be a classifier's head. If it is an embedding's "
    'projection, the flips mean nothing: pass task="embedding".'
)
_ONLY_FOR_THE_LAYERS = (
    "The images have no classes, so the sparse layers are fitted to {} clusters of the features, "
    "which stand in for classes there and nowhere else."
)
_TOP_1_ELSEWHERE = "top_k applies to the head and a new one. Sparse layers and probes count top-1."
_NO_TASK = 'To ask whether an embedding still finds its images, pass task="embedding".'
_MAY_BE_A_SEGMENTER = (
    "The model's output is a map. If it is a segmenter's, which should move with the image, pass "
    'task="segmentation". If it holds features, pass pool="mean".'
)


class ModelSource:
    """The `Source` for the first `count` images of a `ModelSweep`; by default for all of them.

    Creating it decodes them and reads the reference, which settles the classes and the head. The
    task scores each slot as it is read. Unless `is_scored`, only a classifier's does.

    A segmenter's rows are pixels, and a detector's are boxes.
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
        self.sample = self.rows = sample
        self.classifies = isinstance(study.task, Classification)
        self._places: PixelRows | BoxRows | None = None
        scorer: Scorer | None = None
        if reader.extractor.decoder.has_maps:  # Its targets say where the features are taken.
            scorer = study.task.scorer(self._items)
            rows_of = PixelRows if isinstance(scorer, SegmentationScorer) else BoxRows
            self._places = rows_of(scorer, sample, model.slot_values, model.options.seed)  # type: ignore[arg-type]
        first = self._read(model.info.reference, self._items.keep_reference, check_cancelled)
        features, self._unread = first.features, {model.info.reference: first}
        self._first_rows = features[: reader.chunk_size].clone()

        scorer = (scorer or self._scorer()) if is_scored or self.classifies else None
        self.is_in_doubt = self.classifies and (scorer is None or bool(scorer.doubt))
        self._scoring = Scoring(Reference(scorer), model.sweep) if scorer else None
        if self._scoring:
            self._scoring.fill([], len(self._items))
        self._classifier = scorer if isinstance(scorer, ClassScorer) else None
        self.head: Head | None = self._classifier.head if self._classifier else None
        self.labelled, self.device = study.data.labels is not None, reader.device
        self.placement = study.model.placement
        names, self._first_output, label_notes = model.info.class_names, 0, tuple[str, ...]()
        if self._places:
            self.rows, names, label_notes = (
                self._places.rows,
                self._places.names,
                (self._places.note,),
            )
            self.labelled = True
        elif not self.labelled:
            codes, names, note = pseudo_labels(
                features.cpu().numpy(),
                self._predicted(model.info.reference),
                self.head.names if self.head else (),
                model.options.seed,
            )
            self.sample = self.rows = replace(sample, codes=codes)
            self._first_output = len(names)
            self.head = self.head and replace(
                self.head, codes=self.head.codes + len(names), names=names + self.head.names
            )
            label_notes = (note if self.classifies else _ONLY_FOR_THE_LAYERS.format(len(names)),)
        task, task_notes = self._task_in_words(scorer)
        self.info = replace(model.info, class_names=names, description=reader.describe(task))
        self.notes: tuple[str, ...] = (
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
        self._items.before_read, read = check_cancelled, self._unread.pop(slot, None)
        if read is None:
            scoring = None if is_reference else self._scoring
            record = partial(scoring.record, slot) if scoring else None
            read = self._read(slot, record, check_cancelled)
            if scoring:  # The task may have chosen images beside ours.
                scoring.fill([slot], len(self._items))
        return read._replace(
            predicted=self._predicted(slot),
            no_op=not is_reference and self._changes_nothing(slot, read.features),
            notes=model.reader.notes,
        )

    def scores(self, predictions: Predictions | None) -> tuple[ScoreTable, TaskInfo]:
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
        if predictions is None:
            nothing = np.empty((len(self.info.values), 0))
            table = ScoreTable(reference=nothing[0], swept=nothing, groups=np.zeros(0, np.int64))
            return table, TaskInfo(
                name=task.name, score_name=task.score_name, opening="", obstacle=None
            )
        table, info = predictions.scored()
        return table, replace(
            info, obstacle=_MAY_BE_A_SEGMENTER if self._gives_maps else info.obstacle
        )

    def evidence(self, predictions: Predictions | None) -> Evidence:
        """What the `scores` show, also of the slices."""
        study, scoring = self._model.study, self._scoring
        if scoring is None:
            assert predictions is not None
            limits = self.info.limits(study.options.max_slice_drop)
            return predictions.evidence(limits, study.data.slicings)
        scoring.reference.find_all_members(with_extras=False)
        limits = scoring.reference.limits(self._model.sweep, 0)
        return scoring.explained(complete_evidence(scoring, limits))

    def answers(self, check_cancelled: CancelCheck) -> TaskAnswers | None:
        """A task's own pictures; None for a classifier."""
        self._items.before_read = check_cancelled
        is_shown = self._scoring and not self.classifies
        return answers_of(self._scoring, check_cancelled) if self._scoring and is_shown else None

    def try_cure(self, read: ReadFeatures, check_cancelled: CancelCheck) -> CureTrial:
        """Try the cheap cure of another task than classification."""
        if self._scoring is None:
            return CureTrial(None)
        self._items.before_read = check_cancelled
        return try_cure(self._scoring.reference.scorer, self.sample, read, self.info.reference)

    def preview(self) -> PreviewFindings:
        """The first images as the model gets them, with its answers if they are scored."""
        return preview_of(self._items, self._scoring.reference.scorer if self._scoring else None)

    def image_name(self, index: int) -> str:
        """The name of the file at `index` of the user's data, or else its number."""
        return self._model.study.data.name(index)

    @property
    def _gives_maps(self) -> bool:
        return self._model.reader.extractor.gives_maps and self._model.study.options.pool == "auto"

    def _read(
        self,
        slot: int,
        on_chunk: Callable[[Array, FeatureBatch], None] | None,
        check_cancelled: CancelCheck,
    ) -> SlotFeatures:
        model, places, features, at_head = self._model, self._places, [], []
        points = places.points(model.slot_values[slot]) if places else None
        is_inner = self.classifies and model.study.options.layer is not None
        for indices, batch in model.chunks(self.sample, slot, check_cancelled, points):
            if on_chunk:
                on_chunk(indices, batch)
            features.append(batch.features)
            if is_inner and batch.outputs is not None:  # A head that is not linear gets another.
                at_head.append(batch.outputs if batch.at_head is None else batch.at_head)
        rows = places.taken(torch.cat(features)) if places else torch.cat(features)
        return SlotFeatures(rows, None, at_head=torch.cat(at_head) if at_head else None)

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
        if not self.classifies:
            return (scorer.description, scorer.notes) if scorer else (study.task.name, ())
        if scorer:
            notes = (*scorer.notes, *([ASSUMED_HEAD] if scorer.doubt else []))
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
