"""A model, its data, its task and its sample, resolved once for every entry point.

Reading the data and choosing their number need no torch, so bad input is refused at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets import tasks
from invwidgets.data.bands import check_value_range
from invwidgets.data.boxes import has_objects
from invwidgets.data.columns import Columns
from invwidgets.data.dataset import Dataset
from invwidgets.data.images import DEFAULT_SIDE, ImageSet
from invwidgets.data.loading import load_data
from invwidgets.data.raw import RawSet
from invwidgets.data.sampling import Sample, default_count, order_of
from invwidgets.models.adapters import Model, adapt, model_name
from invwidgets.models.names import RECIPES, library_of
from invwidgets.options import StudyOptions
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, whole

if TYPE_CHECKING:
    from invwidgets.features.cache import FeatureCache
    from invwidgets.features.reader import FeatureReader
    from invwidgets.models.adapters.base import Adapter
    from invwidgets.tasks.base import Task

_MODALITIES = {ImageSet: "images:ImageModality", RawSet: "raw:RawModality"}
SHORTHANDS = ("top_k", "false_accept")


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """What is tested, whatever is then asked of it. Make one with `open_study`."""

    name: str  # the model's
    model: Adapter
    data: Dataset
    task: Task
    order: Sample  # of all items. The first `count` readable ones are the sample.
    count: int
    options: StudyOptions

    def reader(
        self,
        sweep: Sweep,
        cache: FeatureCache,
        *,
        suite: Sequence[Sweep] = (),
        layers: Sequence[str] | None = None,
        with_features: bool = True,
    ) -> FeatureReader:
        """Make the trial passes, at the identity of `sweep`. `Extractor` explains the options.

        Args:
            suite: Other sweeps that will be read, whose conditions must have the items too.
        """
        from invwidgets.features.reader import FeatureReader
        from invwidgets.tasks.base import DetectorError, kind_named

        framing = self.task.framing(self.data)
        name = "photos:PhotoModality" if framing == "own" else _MODALITIES[type(self.data)]
        modality = resolve_name(f"invwidgets.modalities.{name}")
        inputs = modality(self.data, self.model, self.options, framing != "cropped")
        for condition in (each for given in (sweep, *suite) for each in conditions_of(given)):
            inputs.in_condition(condition)
        try:
            return FeatureReader(
                self.name,
                self.model,
                inputs,
                self.task,
                self.options,
                cache,
                order=self.order.indices,
                trial_sweep=sweep,
                layers=layers,
                with_features=with_features,
            )
        except DetectorError:
            if self.options.task != "auto":
                raise
        # That a function is a detector shows only in its first answer.
        task = _with_shorthands(kind_named("detection"), self.options)
        task.check_data(self.data, self.count)
        vars(self).update(task=task, model=task.prepared(self.model))
        return self.reader(sweep, cache, suite=suite, layers=layers, with_features=with_features)


def open_study(
    model: Model, data: object, options: StudyOptions, name: str | None = None, holdout: float = 0
) -> Study:
    """Read `data` unless `read_data` has, load or copy `model`, and settle the task and the sample.

    Call it on the thread that the user's request came on, since it reads their live model.

    Args:
        name: What to call the model, in place of its own name.
        holdout: The share of the sample that is marked as not to be fitted on.
    """
    name, dataset = name or model_name(model), read_data(data, options)
    count, task = sample_size(model, dataset, options), given_task(options)

    adapter = adapt(model, options.device)
    if options.precision != "float32" and not adapter.runs_in_torch:
        raise ValueError(f"precision= is torch's, and {name} does not run in that. Leave it out.")
    if has_objects(dataset):
        dataset = _with_boxes_if_used(dataset, adapter, task, options)
    if task is None:
        kinds = (getattr(tasks, each) for each in tasks.NAMES.values())
        suited = (kind for kind in kinds if kind.suits(adapter, dataset, options))
        task = _with_shorthands(next(suited, tasks.Classification), options)
    task.check_data(dataset, count)
    task = task.with_data_read(options)
    return Study(
        name=name,
        model=task.prepared(adapter),
        data=dataset,
        task=task,
        order=order_of(dataset, options.seed, holdout),
        count=count,
        options=options,
    )


def read_data(data: object, options: StudyOptions, private: bool = False) -> Dataset:
    """The argument `data`, read once. With `private`, later changes to it have no effect."""
    task = given_task(options)
    return load_data(
        data,
        options.layout,
        options.value_range,
        groups=options.groups,
        by=options.by,
        skip_broken=options.skip_broken,
        classes=list(map(str, options.head_classes or ())),
        label_column=options.label_column,
        targets="class" if task is None else task.target_kind,
        private=private,
    )


def columns_for_uploads(options: StudyOptions) -> Columns:
    """What to read of a table that is uploaded to a widget with these `options`."""
    task, column = given_task(options), options.label_column
    labels = () if column is None else tuple(np.atleast_1d(np.array(column, object)).tolist())
    return Columns((), labels, "class" if task is None else task.target_kind)


def for_an_upload(images: ImageSet, options: StudyOptions) -> ImageSet:
    """An upload has no arguments, so broken images are left out, and the notes name them."""
    return replace(images, value_range=check_value_range(options.value_range), skip_broken=True)


def for_a_library_model(options: StudyOptions) -> StudyOptions:
    """The `options` without those that describe another model, since this brings its own recipe."""
    own = ("preprocess", "size", "head_classes", "layer", "pool", "cache_key")
    return replace(options, **{name: getattr(StudyOptions, name) for name in own})


def sample_size(model: Model, data: Dataset, options: StudyOptions) -> int:
    """How many items are taken for `model`, which is not loaded to tell."""
    count = options.samples
    if count is None:
        size, is_image_model = options.size, isinstance(data, ImageSet)
        model = model.name if getattr(model, "is_named", False) else model
        if is_image_model and isinstance(model, str) and model in RECIPES:
            count = default_count(data, 28 * 28)
        elif is_image_model and size is None and library_of(model):
            count = default_count(data, DEFAULT_SIDE**2)
        else:
            count = default_count(data, data.item_size(size))
    if whole("samples", count, 0) > len(data):
        raise ValueError(f"samples={count}, but there are only {len(data)} images. Lower samples.")
    return int(count)


def given_task(options: StudyOptions) -> Task | None:
    """The task that the options name, with their shorthands; None if it is left to "auto"."""
    if options.score is not None:
        from invwidgets.tasks.own_score import OwnScore

        return _without_shorthands(OwnScore(options.score), options)
    if options.task == "auto":
        return None
    from invwidgets.tasks.base import Task

    if isinstance(options.task, Task):
        task = _without_shorthands(options.task, options)
    elif isinstance(options.task, type) and issubclass(options.task, Task):
        raise TypeError(f"task is the class {options.task.__name__}. Pass an instance of it.")
    else:
        name = one_of("task", options.task, ["auto", *tasks.NAMES])
        task = _with_shorthands(getattr(tasks, tasks.NAMES[name]), options)
    if options.head_classes is not None and not task.takes_head_classes:
        raise ValueError(f"head_classes does not apply to {task.name}. Leave it out.")
    return task


def _with_boxes_if_used(
    data: Dataset, model: Adapter, task: Task | None, options: StudyOptions
) -> Dataset:
    """A detector's data set serves another model as images without targets."""
    if task.framing(data) == "own" if task else tasks.Detection.suits(model, data, options):
        return data
    if (task.name if task else model.stated_task) == "segmentation":
        raise ValueError(
            "The data has boxes, and a segmenter needs masks. Pass (images, masks), which for "
            "Pascal VOC are the folders JPEGImages and SegmentationClass."
        )
    return replace(data, targets=None).with_notes("The boxes are unused: this is no detector.")


def _with_shorthands(kind: type[Task], options: StudyOptions) -> Task:
    given = _shorthands(options)
    for name in given.keys() - {each.name for each in fields(kind)}:
        raise ValueError(
            f"{name} does not apply to the task {kind.__name__.lower()!r}. Leave it out."
        )
    return kind(**given)


def _without_shorthands(task: Task, options: StudyOptions) -> Task:
    for name in _shorthands(options):
        cure = f"Pass it to {type(task).__name__}()" if hasattr(task, name) else "Leave it out"
        raise ValueError(f"{name} does not apply beside the task {task.name!r}. {cure}.")
    return task


def _shorthands(options: StudyOptions) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in SHORTHANDS}
    return {name: value for name, value in given.items() if value != getattr(StudyOptions, name)}
