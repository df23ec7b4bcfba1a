"""What a repair works on: its checked arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ASSUMED_HEAD
from invwidgets.data.dataset import Dataset
from invwidgets.data.frame import check_size
from invwidgets.data.sampling import Sample
from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.models.adapters import Model
from invwidgets.models.names import RAW_PIXELS
from invwidgets.options import BGR, CONVENTIONS, FitOptions, StudyOptions, select
from invwidgets.repairs.sweeps import border_of, checked_sweeps, in_turn, with_other_border
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.study import SHORTHANDS, Study, open_study, read_data
from invwidgets.tasks.base import Task, kind_named
from invwidgets.tasks.classification import Classification
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import Array

PASS_THE_SAME = "Pass the model, data and options that the result was made with."
FEWEST_HELD_OUT = 30
MOST_DIFFERING = 0.05  # of the predictions; another device or precision may change a few
# The options that a result holds. A repair takes them from there, and refuses others.
_FROM_THE_RESULT = ("layer", "pool", "size", "seed")


@dataclass(frozen=True, eq=False, kw_only=True)
class RepairInputs:
    """A result, with the study and the sweep that it came from."""

    findings: Findings
    study: Study  # its model is a private copy, taken when the repair was asked for
    original_device: torch.device  # where the user keeps theirs
    sweeps: tuple[Sweep, ...]  # those to repair for
    cache: FeatureCache
    precision: str  # of fine-tuning; all else is in float32, as the repaired model is
    test: Dataset | None = None  # the user's images to report on
    must_match: bool = False  # whether the sweep was given as the result's own
    suite: tuple[Sweep, ...] | None = None  # those to report the costs under; None is the default
    # Some images' positions in the data, and the scores that another task's model must give them.
    expected: tuple[Array, ScoreTable] | None = None

    @classmethod
    def checked(
        cls,
        findings: Findings,
        model: Model,
        data: Dataset,
        options: StudyOptions,
        sweeps: tuple[Sweep, ...],
        cache: FeatureCache,
    ) -> "RepairInputs":
        """The inputs, with a copy of `model`, if it is one that can be repaired."""
        refuse_other_tasks(findings.task.name, findings.settings)
        if findings.classifies and findings.settings.get("top_k", 1) >= len(
            findings.info.class_names
        ):
            raise ValueError("A new head for so few classes could not be wrong. Lower top_k.")
        if findings.classifies and data.labels is None:
            raise ValueError(
                "A repair needs labels, to tell better from worse. Give labelled images."
            )
        if findings.has_stand_in or ASSUMED_HEAD in findings.notes:
            options = _for_a_new_head(findings, options)
        # Broken images are skipped, since a repair reads some that the analysis never did.
        data = replace(data, skip_broken=True)
        precision, options = options.precision, replace(options, samples=None, precision="float32")
        study = open_study(model, data, options, findings.info.model, findings.settings["holdout"])
        if findings.classifies and options.task == "auto":  # It may have had a stand-in.
            study = replace(study, task=Classification(options.top_k))
        check_same_task(study.task, findings.task.name, findings.settings)
        if not (study.model.runs_in_torch or study.task.cure == "threshold"):
            raise TypeError(
                "A repair is a torch module, and this model cannot become one. Repair the module "
                "that it was exported from. Of a scikit-learn estimator, refit the last step on "
                "transformed images, say as a SparseLinearClassifier."
            )
        if study.model.shared:
            raise ValueError(
                "The model cannot be copied, and a repair never changes the original. Remove what "
                "copy.deepcopy refuses, such as a lock or an open file; for a function, call "
                "eval() on the modules that it uses."
            )
        parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
        return cls(
            findings=findings,
            study=study,
            original_device=next((each.device for each in parameters), torch.device("cpu")),
            sweeps=sweeps,
            cache=cache,
            precision=precision,
            expected=(findings.answers.images, findings.table) if findings.answers else None,
        )

    def check_width(self, reader: FeatureReader) -> None:
        """Refuse a model whose features are not as many as the result's."""
        if (width := reader.extractor.width) != self.findings.info.width:
            raise ValueError(
                f"This model has {width:,} features, and the result's had "
                f"{self.findings.info.width:,}. {PASS_THE_SAME}"
            )

    def check_scores(self, indices: Array, table: ScoreTable) -> None:
        """Refuse a model whose `table`, of the images at `indices`, is not the expected one."""
        if self.expected is None:
            return
        images, expected = self.expected
        _, ours, theirs = np.intersect1d(indices, images, return_indices=True)
        found, wanted = table.part(ours), expected.part(theirs)
        gaps = [found.reference - wanted.reference]
        gaps += list(found.swept - wanted.swept) if len(wanted.swept) else []
        if len(ours) and np.abs(gaps).mean(1).max() > MOST_DIFFERING:
            raise ValueError(
                f"This model and these images do not give the result's scores. {PASS_THE_SAME}"
            )

    @cached_property
    def task(self) -> Classification:
        """What judges a head."""
        return self.study.task if isinstance(self.study.task, Classification) else Classification()

    @cached_property
    def sweep(self) -> Sweep:
        """All values of all `sweeps`, one after the other."""
        return in_turn(self.sweeps)

    @cached_property
    def sweep_with_other_borders(self) -> Sweep | None:
        """The same with filled and mirrored borders swapped; None if there are none."""
        others = list(map(with_other_border, self.sweeps))
        if not any(others):
            return None
        return in_turn([other or own for other, own in zip(others, self.sweeps, strict=True)])

    @property
    def options(self) -> FitOptions:
        """The options that the result was fitted with."""
        return select(FitOptions, self.findings.settings)


class RepairSource(NamedTuple):
    """What a widget needs to open a repair. Making its `inputs` may take long."""

    name: str  # the model's
    classifies: bool
    inputs: Callable[[CancelCheck], RepairInputs]

    @classmethod
    def of(cls, inputs: RepairInputs) -> "RepairSource":
        """For `inputs` that are made already."""
        return cls(inputs.findings.info.model, inputs.findings.classifies, lambda _: inputs)


def inputs_of_result(
    findings: Findings,
    model: Model,
    data: Any,
    sweep: Sweep | Sequence[Sweep] | None,
    given: Mapping[str, Any],
) -> RepairInputs:
    """The inputs for an analysis's `findings`, with the options that were `given` again."""
    refuse_other_tasks(findings.task.name, findings.settings)
    options, sweeps = _options_of(findings, given), _sweeps_to_repair(findings, sweep)
    dataset = read_data(data, options, private=True)
    inputs = RepairInputs.checked(findings, model, dataset, options, sweeps, FeatureCache())
    if inputs.expected and isinstance(sweep, list | tuple):
        images, table = inputs.expected
        # Under a sweep that crops, even the untransformed images were others.
        is_cropped = getattr(findings.info.operation, "border", "") == "crop" or any(
            border_of(each) == "cropped" for each in sweeps
        )
        expected = images, table.part(np.arange(len(table)), slice(0))
        inputs = replace(inputs, expected=None if is_cropped else expected)
    return replace(inputs, must_match=isinstance(sweep, Sweep))


def _for_a_new_head(findings: Findings, options: StudyOptions) -> StudyOptions:
    """Refuse to make a classifier of what may be an embedding, unless that is asked for."""
    has_features = options.asks_for_features or findings.info.model == RAW_PIXELS
    if options.task == "auto" and not has_features:
        raise ValueError(
            "It is not known what this model's outputs are, and this repair would put a "
            'classifier\'s in their place. For an embedding, analyze again with task="retrieval" '
            'or "embedding". To fit a head on it all the same, pass task="classification".'
        )
    is_named = options.task == "classification" and findings.settings.get("task", "auto") == "auto"
    return replace(options, task="auto") if is_named else options


def task_of(name: str, settings: Mapping[str, Any]) -> Task:
    """The task of that `name`, with those of its options that some stored `settings` hold."""
    kind = kind_named(name)
    names = {each.name for each in fields(kind)} - {"gallery", "output"}
    return kind(**{each: settings[each] for each in names & settings.keys()})


def check_same_task(task: Task, name: str, settings: Mapping[str, Any]) -> None:
    """Refuse a `task` that is not the one of that `name` and those stored `settings`."""
    if task.name != name:
        raise ValueError(
            f"The result was made with task={name!r}. To repair for {task.name!r}, make it again "
            "with that task."
        )
    stored = task_of(name, settings).settings | {"gallery": settings.get("gallery")}
    if stored["gallery"] and "gallery" not in task.settings:
        raise ValueError(
            "The result was made with a separate gallery, and holds none of its images. Pass "
            "task=iw.tasks.Retrieval(gallery=...) again."
        )
    for option in stored.keys() | task.settings.keys():
        if task.settings.get(option) != stored.get(option):
            raise ValueError(f"The result was made with another {option}=. {PASS_THE_SAME}")


def refuse_other_tasks(name: str, settings: Mapping[str, Any]) -> None:
    """Refuse the task of that `name` and those stored `settings`, unless it has a repair."""
    if not kind_named(name).cure:
        raise ValueError(
            f"A repair is for a classifier, an embedding, a segmenter or a detector, and cannot "
            f"mend the task {name!r}. Train the model with the transform as augmentation."
        )
    if settings.get("output") is not None:
        raise ValueError(
            "A repair needs the model's main output, and the result was made with output=. Wrap "
            "the model in a module that returns that part, and analyze this."
        )


def check_enough_left(count: int) -> None:
    """Refuse a repair that has only that many images which it is not fitted on."""
    if count < FEWEST_HELD_OUT:
        raise ValueError(
            f"Only {count} images are left to judge a repair on, and {FEWEST_HELD_OUT} are needed. "
            "Give more, pass others as test=, or analyze with a larger holdout."
        )


def images_to_read(inputs: RepairInputs) -> Sample:
    """The result's images, and then later ones whose groups it did not fit on."""
    findings, order, labels = inputs.findings, inputs.study.order, inputs.study.data.labels
    has_other_labels = labels is not None and labels.names != findings.info.class_names
    if has_other_labels or findings.indices.max() >= len(order):
        raise ValueError(f"These are not the result's images. {PASS_THE_SAME}")
    taken = np.argsort(order.indices)[findings.indices]
    later = np.arange(taken.max() + 1, len(order))
    unseen = later[~np.isin(order.groups[later], order.groups[taken[~findings.held_out]])]
    return order.part(np.concatenate([taken, unseen[: len(taken) // 2]]))


def _options_of(findings: Findings, given: Mapping[str, Any]) -> StudyOptions:
    """The options of the analysis: those that were `given` again, and else the result's."""
    settings = findings.settings
    name = settings.get("preprocess") or ""
    if name.removesuffix(BGR) in CONVENTIONS:
        given = {**given, "preprocess": given.get("preprocess") or name}
    elif name and given.get("preprocess") is None:
        raise ValueError("The result was made with preprocess=. Pass the same here.")
    stored = {
        name: settings[name] for name in (*_FROM_THE_RESULT, "value_range") if name in settings
    }
    if "task" not in given:
        task = task_of(findings.task.name, settings)
        stored |= (
            {"task": settings.get("task", "auto")} if findings.classifies else {"task": task.name}
        )
        if task.settings.keys() - SHORTHANDS or getattr(task, "class_names", None):
            stored["task"] = task
        else:
            stored |= task.settings
    options = select(StudyOptions, stored | {k: v for k, v in given.items() if v is not None})
    stored["size"] = check_size(stored.get("size"))
    for name in _FROM_THE_RESULT:
        if stored.get(name, getattr(options, name)) != getattr(options, name):
            raise ValueError(f"The result was made with another {name}=. {PASS_THE_SAME}")
    return options


def _sweeps_to_repair(findings: Findings, given: object) -> tuple[Sweep, ...]:
    info = findings.info
    if isinstance(given, list | tuple):
        if not given:
            raise ValueError("The list of sweeps is empty. Give one, or None for the result's.")
        return checked_sweeps("sweep", given)
    if given is not None:
        sweep = check_sweep(given)
        if not np.array_equal(sweep.values, info.values):
            raise ValueError(
                "The sweep has other values than the result. Pass the result's sweep, or a list to "
                "repair for others."
            )
        return (sweep,)
    if info.operation is None:
        raise ValueError(
            f"The transform {info.transform!r} is your own, and a result holds no functions. "
            "Pass its sweep too."
        )
    return (Sweep(info.operation, info.values, info.transform, info.unit, info.identity),)
