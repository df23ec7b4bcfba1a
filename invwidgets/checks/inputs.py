"""The checked arguments of a check or an audit, and the task that they set up for a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from invwidgets.analysis.classification import task_name
from invwidgets.analysis.size import default_samples
from invwidgets.checks.classification import Classification
from invwidgets.checks.embedding import LEAST_FALSE_ACCEPT, MAX_GALLERY, Embedding, Verification
from invwidgets.checks.images import CheckedImages, shuffled
from invwidgets.checks.scores import Reference
from invwidgets.checks.segmentation import Segmentation
from invwidgets.checks.task import OwnScore, Task, TaskOptions
from invwidgets.data.dataset import ImageSet
from invwidgets.data.loading import Expected, load_images
from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.tolerance import check_max_drop
from invwidgets.models.heads import DETECTOR_REFUSAL
from invwidgets.models.libraries import load_whole
from invwidgets.models.names import model_name
from invwidgets.models.wrapper import Model, PreparedModel, prepare_model
from invwidgets.options import EMBEDDING_TASKS, ExtractionOptions, select
from invwidgets.runtime.devices import resolve_device
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import confidence_level, real, whole

_KINDS: tuple[type[Task], ...] = (Classification, Embedding, Verification, Segmentation)
_TASKS = {kind.name: kind for kind in _KINDS}
_BYTES_OF_A_SCORE = 48  # with what a task keeps beside it, and the copies made for the answer


class CheckInputs:
    """The images and options that all models and sweeps of one check or audit share.

    Args:
        arguments: All of those of `check`, by name. Its sweep is not used.
        steps: How many values the sweeps have together.
        decoded_bytes: How many bytes of decoded images to keep.
        private: Whether to copy the user's arrays, since the work may outlast the call.
        usual_count: How many images to take if `samples` does not say.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        steps: int,
        decoded_bytes: int,
        private: bool = False,
        usual_count: int | None = None,
    ) -> None:
        model, task, score = arguments["model"], arguments["task"], arguments["score"]
        self.name, self._device = model_name(model), arguments["device"]
        self.max_drop = check_max_drop(arguments["max_drop"])
        self.confidence = confidence_level(arguments["confidence"])
        self.extraction = select(ExtractionOptions, arguments)
        self.options = _task_options(
            task, arguments["top_k"], arguments["false_accept"], score, arguments["seed"]
        )
        self.min_score = _checked_floor(arguments["min_score"])
        self.stop_early, self._groups = arguments["stop_early"], arguments["groups"]
        if not isinstance(self.stop_early, bool | np.bool_):
            raise TypeError(f"stop_early must be True or False, not {self.stop_early!r}.")
        expects: Expected = "anything" if score or task == "embedding" else "labels or masks"
        self.images = load_images(
            arguments["data"],
            arguments["layout"],
            arguments["value_range"],
            private=private,
            expects=expects,
        ).keeping_at_most(decoded_bytes)
        samples = arguments["samples"]
        if samples is None and usual_count:
            samples = min(usual_count, len(self.images))
        self.count = _count(model, self.images, samples, self.extraction, steps)
        self.order, self._group_of = shuffled(
            self.images, self._groups, self.count, self.options.seed
        )

    def prepared(self, model: Model) -> PreparedModel:
        """A private copy of `model`, once it is known to go with the data and the options."""
        device = resolve_device(self._device)
        prepared = prepare_model(model, device, load_whole)
        _refuse_misfits(
            self._task_of(prepared),
            self.images,
            self.count,
            self.options,
            self.min_score,
            self._groups,
        )
        return prepared

    def reader(self, model: PreparedModel, trial_sweep: Sweep) -> FeatureReader:
        """Make the trial passes of a `prepared` model."""
        kind, extraction = self._task_of(model), self.extraction
        if kind.name in EMBEDDING_TASKS:
            extraction = replace(extraction, task=kind.name)
        return FeatureReader(
            model,
            self.images,
            extraction,
            FeatureCache(),
            order=self.order,
            trial_sweep=trial_sweep,
            wanted=kind.wanted,
        )

    def reference(self, reader: FeatureReader, sweep: Sweep, before_read: CancelCheck) -> Reference:
        """Set up the task for the model of `reader`, on the images at the identity of `sweep`."""
        images = CheckedImages(reader, sweep, self.order, self.count, self._group_of, before_read)
        task = self._task_of(reader.model)(images, self.options)
        if self.min_score is not None and not task.has_targets:
            raise ValueError(_floor_refusal(task.notes))
        return Reference(task)

    def _task_of(self, model: PreparedModel) -> type[Task]:
        if self.options.score:
            return OwnScore
        if "ForObjectDetection" in type(model.call).__name__:
            raise ValueError(DETECTOR_REFUSAL)
        return _TASKS[task_name(model, self.images, self.extraction)]


def task_for(name: str, images: ImageSet, count: int, options: TaskOptions) -> type[Task]:
    """The task called `name`, once it is known to go with `count` of the `images`."""
    _refuse_misfits(_TASKS[name], images, count, options, None, None)
    return _TASKS[name]


def general_notes(reference: Reference) -> tuple[str, ...]:
    """What the user should know about a model and its images, whatever the sweep."""
    images, task, reader = reference.images, reference.task, reference.images.reader
    notes = (
        *reader.inputs.notes,
        *reader.inputs.notes_on(images.indices[: reference.done]),
        *images.notes,
        *reader.extractor.notes,
        *task.notes,
        *reader.cache.disk.notes,
    )
    if reader.options.layer is not None and task.wanted.kind != "features":
        notes += ("layer= has no effect here, since this task scores the model's own output.",)
    return notes


def _checked_floor(min_score: object) -> float | None:
    floor = None if min_score is None else real("min_score", min_score)
    if floor is not None and not 0 < floor < 1:
        raise ValueError(f"min_score is a share between 0 and 1, not {floor:g}. 80 % is 0.8.")
    return floor


def _task_options(task: str, top_k: int, false_accept: float, score: Any, seed: int) -> TaskOptions:
    if score is not None and not callable(score):
        raise TypeError(f"score must be fn(outputs, reference_outputs, targets), not {score!r}.")
    if score is not None and task != "auto":
        raise ValueError("score= is a task of your own. Give that or task=, and not both.")
    if not LEAST_FALSE_ACCEPT <= real("false_accept", false_accept) <= 0.5:
        raise ValueError(
            f"false_accept is a share from {LEAST_FALSE_ACCEPT:g} to 0.5, but it is "
            f"{false_accept:g}. One percent is 0.01."
        )
    return TaskOptions(
        top_k=whole("top_k", top_k, 1),
        false_accept=float(false_accept),
        score=score,
        seed=whole("seed", seed, 0),
    )


def _count(
    model: Model, images: ImageSet, samples: int | None, options: ExtractionOptions, steps: int
) -> int:
    """How many images there are to check."""
    count = default_samples(model, images, options.size) if samples is None else samples
    if whole("samples", count, 0) > len(images):
        raise ValueError(
            f"samples={count}, but there are only {len(images)} images. Lower samples."
        )
    if count < 2:
        raise ValueError(f"Too few images: {count}. A limit of one point needs at least 368.")
    what = f"The scores of {count:,} images at {steps:,} steps"
    check_fits(what, _BYTES_OF_A_SCORE * count * steps, "Lower samples=, or the sweep's steps=.")
    return int(count)


def _refuse_misfits(
    kind: type[Task],
    images: ImageSet,
    count: int,
    options: TaskOptions,
    min_score: float | None,
    groups: Any,
) -> None:
    """Refuse data and options that do not go with the task, before the model runs."""
    if options.top_k != 1 and kind not in (Classification, Embedding):
        raise ValueError(f"top_k does not apply to the task {kind.name!r}. Leave it out.")
    if options.false_accept != TaskOptions.false_accept and kind is not Verification:
        raise ValueError('false_accept applies only to task="verification". Leave it out.')
    if kind in (Embedding, Verification) and count > MAX_GALLERY:
        raise ValueError(
            f"The gallery would hold {count:,} images, and the limit is {MAX_GALLERY:,}. Lower "
            "samples=."
        )
    if kind is Embedding and min_score is not None:
        raise ValueError(_floor_refusal(()))
    if kind in (Classification, Verification) and images.targets is not None:
        raise ValueError('The targets are masks, and not labels. Use task="segmentation".')
    if kind is Verification and images.labels is None:
        raise ValueError(
            "Verification needs each image's identity as its label. Give those, or use "
            'task="embedding".'
        )
    if kind is Verification and (groups is not None or images.groups is not None):
        raise ValueError("In verification the identities are the groups. Leave out groups=.")


def _floor_refusal(notes: tuple[str, ...]) -> str:
    return " ".join(
        [
            "min_score needs labels or masks to be right by. Here the untransformed score is 1 by "
            "definition, so leave it out.",
            *notes,
        ]
    )
