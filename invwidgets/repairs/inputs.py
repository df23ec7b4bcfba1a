"""What a repair works on: its checked arguments, and their features in a three-way split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from invwidgets import tasks
from invwidgets.analysis.findings import Findings
from invwidgets.analysis.sources import ModelSource, ModelSweep, slot_values
from invwidgets.data.dataset import Dataset
from invwidgets.data.frame import check_size
from invwidgets.data.sampling import Sample, arrange
from invwidgets.features.cache import FeatureCache
from invwidgets.models.adapters import Model
from invwidgets.options import BGR, CONVENTIONS, FitOptions, StudyOptions, select
from invwidgets.repairs.sweeps import checked_sweeps, in_turn, with_other_border
from invwidgets.result import Result
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.study import Study, open_study, read_data
from invwidgets.tasks.classification import ClassDecoder, Classification
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, axis_of, check_sweep
from invwidgets.validation import Array, suggest

_PASS_THE_SAME = "Pass the model, data and options that the result was made with."
_TEST_SHARE, FEWEST_HELD_OUT = 2 / 3, 30
_MOST_DIFFERING = 0.05  # of the predictions; another device or precision may change a few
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
    test: Dataset | None = None  # the user's images to report on
    must_match: bool = False  # whether the sweep was given as the result's own
    suite: tuple[Sweep, ...] | None = None  # those to report the costs under; None is the default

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
        _refuse_other_tasks(findings)
        if data.labels is None:
            raise ValueError(
                "A repair needs labels, to tell better from worse. Give labelled images."
            )
        # Broken images are skipped, since a repair reads some that the analysis never did.
        data = replace(data, skip_broken=True)
        options = replace(options, samples=None, precision="float32")
        study = open_study(model, data, options, findings.info.model, findings.settings["holdout"])
        if not study.model.runs_in_torch:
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


def repair_inputs(
    result: Result,
    model: Model,
    data: Any,
    sweep: Sweep | Sequence[Sweep] | None,
    /,
    *,
    test: Any = None,
    suite: Sequence[Sweep] | None = None,
    **given: Any,
) -> RepairInputs:
    """Check a repair's arguments. The options are those of the analysis.

    Args:
        test: Labelled images of your own to report on.
        suite: The other transforms whose cost is reported, by default those of `camera()`.
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be what analyze returned, not a {type(result).__name__}.")
    findings = result._findings
    _refuse_other_tasks(findings)
    options = _options_of(result.settings, given)
    if test is not None:
        test = read_data(
            test, replace(options, groups=None, by=None, skip_broken=True), private=True
        )
        test = _checked_test(test, findings)
    dataset, sweeps = read_data(data, options, private=True), _sweeps_to_repair(findings, sweep)
    if test is not None and any(
        map(conditions_of, [*sweeps, *checked_sweeps("suite", suite or [])])
    ):
        raise ValueError("Real conditions have no photos of the items in test=. Leave that out.")
    inputs = RepairInputs.checked(findings, model, dataset, options, sweeps, FeatureCache())
    if getattr(inputs.study.task, "top_k", 1) != result.settings.get("top_k", 1):
        raise ValueError(f"The result was made with another top_k=. {_PASS_THE_SAME}")
    return replace(
        inputs,
        must_match=isinstance(sweep, Sweep),
        test=test,
        suite=None if suite is None else checked_sweeps("suite", suite),
    )


def _options_of(settings: Mapping[str, Any], given: Mapping[str, Any]) -> StudyOptions:
    """The options of the analysis: those that were `given` again, and else the result's."""
    name = settings.get("preprocess") or ""
    if name.removesuffix(BGR) in CONVENTIONS:
        given = {**given, "preprocess": given.get("preprocess") or name}
    elif name and given.get("preprocess") is None:
        raise ValueError("The result was made with preprocess=. Pass the same here.")
    held = [*_FROM_THE_RESULT, "value_range", *(() if "task" in given else ("task", "top_k"))]
    stored = {name: settings[name] for name in held if name in settings}
    options = select(StudyOptions, stored | {k: v for k, v in given.items() if v is not None})
    stored["size"] = check_size(stored.get("size"))
    for name in _FROM_THE_RESULT:
        if stored.get(name, getattr(options, name)) != getattr(options, name):
            raise ValueError(f"The result was made with another {name}=. {_PASS_THE_SAME}")
    return options


def _refuse_other_tasks(findings: Findings) -> None:
    name, settings = findings.task.name, findings.settings
    if name not in tasks.NAMES or not getattr(tasks, tasks.NAMES[name]).can_be_repaired:
        raise ValueError(
            f"A repair fits a head to labels, and so cannot mend the task {name!r}. Train the "
            "model with the transform as augmentation."
        )
    if settings.get("output") is not None:
        raise ValueError(
            "A repair needs the model's main output, and the result was made with output=. Wrap "
            "the model in a module that returns that part, and analyze this."
        )
    if findings.classifies and settings.get("top_k", 1) >= len(findings.info.class_names):
        raise ValueError("A new head for so few classes could not be wrong. Lower top_k.")


def _checked_test(test: Dataset, findings: Findings) -> Dataset:
    if test.labels is None:
        raise ValueError("test= needs labels, to tell better from worse. Give labelled images.")
    known = findings.info.class_names
    if unknown := [name for name in test.labels.names if name not in known]:
        raise ValueError(
            f"test= has the class {unknown[0]!r}, which the result lacks. "
            f"{suggest(unknown[0], known)}"
        )
    return test


class RepairData:
    """The features of a repair's images at every slot. Creating it reads them.

    Heads are fitted on the images that the result fitted on. Its held-out ones, and up to half as
    many new ones as it took in all, are shared between choosing a repair and reporting on it.

    Attributes:
        features: (slots, n, d), on the CPU.
        training_features: The same, but half of the training images have the other border.
        train, validation, test: The rows of `sample` to fit on, to choose on, and to report on.
        head: The model's own head, if its outputs are known to be the classes; otherwise None.
        own_predictions: (slots, n), this head's answers as the task counts them; None without it.
        score_output: Where the model's output holds scores; None if it has none.
    """

    validation: Array

    def __init__(
        self,
        inputs: RepairInputs,
        check_cancelled: CancelCheck,
        on_value: Callable[[int, int], None],
    ) -> None:
        self.inputs, sweep = inputs, inputs.sweep
        self.info = replace(
            inputs.findings.info,
            transform=sweep.name,
            unit=sweep.unit,
            values=sweep.values,
            identity=sweep.identity,
            words=axis_of(sweep).words if conditions_of(sweep) else (),
            reference=slot_values(sweep).index(sweep.identity),
        )
        self.classes, self.steps = len(self.info.class_names), len(self.info.values)
        order = _images_to_read(inputs)
        study = replace(inputs.study, order=order, count=len(order))
        swept = ModelSweep(study, sweep, inputs.options, inputs.cache)
        self.reader = reader = swept.reader
        if reader.extractor.width != self.info.width:
            raise ValueError(
                f"This model has {reader.extractor.width:,} features, and the result's had "
                f"{self.info.width:,}. {_PASS_THE_SAME}"
            )
        size = 4 * self.info.slots * len(order) * self.info.width
        check_fits("The features of a repair", 3 * size, "Analyze fewer images or steps.")
        source = ModelSource(swept, check_cancelled, is_scored=False)
        self.sample = source.sample
        self._check_split(order)
        own = source.head if source.head and source.head.comparable else None
        # A head is trained further only if it has every class, and is the model's main output.
        decoder = reader.extractor.decoder
        self.score_output = scores = decoder.found if isinstance(decoder, ClassDecoder) else None
        is_whole = own and scores and scores.is_main and own.can_predict(self.sample.codes).all()
        self.head = own if is_whole else None
        self.train, self.validation, self.test = self._split()

        self.features: torch.Tensor = torch.empty(
            self.info.slots, len(self.sample), self.info.width
        )
        predicted = np.zeros(self.features.shape[:2], np.int64)
        self.own_predictions = predicted if self.head else None
        other = inputs.sweep_with_other_borders
        self.training_features = torch.empty_like(self.features) if other else self.features
        slots = dict.fromkeys([self.info.reference, *range(self.info.slots)])
        for done, slot in enumerate(slots, 1):
            read = source.read(slot, check_cancelled)
            self.features[slot] = read.features
            if read.predicted is not None:
                predicted[slot] = read.predicted
            if slot == self.info.reference:
                self._check_against_result(predicted[slot] if own else None, source.notes)
            elif own and inputs.must_match:
                self._check_sweep(slot, predicted[slot])
            if other:
                self._mix_borders(slot, other, check_cancelled)
            on_value(min(done, self.steps), self.steps)

    @cached_property
    def seen(self) -> Array:
        """The fingerprints of the images that this or an earlier repair fits or chooses on."""
        indices = self.sample.indices[np.concatenate([self.train, self.validation])]
        return np.union1d(self.reader.inputs.fingerprints(indices), self.inputs.study.model.seen)

    def _mix_borders(self, slot: int, other: Sweep, check_cancelled: CancelCheck) -> None:
        """So that a head cannot learn the transform from black corners, or from their absence."""
        self.training_features[slot] = self.features[slot]
        if slot != self.info.reference:
            # At random, since the order of the images follows their classes.
            drawn = np.random.default_rng([self.inputs.options.seed, slot]).random(len(self.train))
            rows, value = self.train[drawn < 0.5], other.values[slot].item()
            read = self.reader.read(self.sample.indices[rows], other, value, check_cancelled)
            self.training_features[slot, rows] = read.features.cpu().float()

    def _check_split(self, order: Sample) -> None:
        """Refuse a split that is not the result's, whether or not that joined copies."""
        findings = self.inputs.findings
        expected = findings.indices[findings.held_out]
        for sample in (order, self.sample):
            taken = np.isin(sample.indices, findings.indices)
            if np.isin(sample.indices, expected)[taken].tolist() == sample.held_out[taken].tolist():
                return
        raise ValueError(f"These images or their groups are not the result's. {_PASS_THE_SAME}")

    def _split(self) -> tuple[Array, Array, Array]:
        findings, sample, labels = self.inputs.findings, self.sample, self.inputs.study.data.labels
        assert labels is not None
        fitted = np.isin(sample.indices, findings.indices[~findings.held_out])
        rest = np.flatnonzero(~np.isin(sample.groups, sample.groups[fitted]))
        if len(rest) < FEWEST_HELD_OUT:
            raise ValueError(
                f"Only {len(rest)} images are left to judge a repair on, and {FEWEST_HELD_OUT} "
                "are needed. Give more, or analyze with a larger holdout."
            )
        labels = replace(labels, codes=sample.codes[rest])
        split = arrange(labels, len(rest), sample.groups[rest], _TEST_SHARE, 0)
        validation, test = rest[split.indices[~split.held_out]], rest[split.indices[split.held_out]]
        if len(test) == 0:
            raise ValueError("The held-out images form too few groups. Give more groups.")
        return np.flatnonzero(fitted), np.sort(validation), np.sort(test)

    def _check_against_result(self, own: Array | None, notes: tuple[str, ...]) -> None:
        """Refuse images or a model that are not the result's. `own` are its predictions (n,)."""
        stored = self.inputs.findings.predictions
        row_of = {image: row for row, image in enumerate(self.sample.indices.tolist())}
        if not set(stored.images.tolist()) <= set(row_of):
            raise ValueError(f"Some of the result's images cannot be read. {' '.join(notes)}")
        rows = [row_of[image] for image in stored.images.tolist()]
        if not np.array_equal(self.sample.codes[rows], stored.truth):
            raise ValueError(f"These images have other labels than the result's. {_PASS_THE_SAME}")
        if stored.head != "own" or not stored.comparable:
            return
        if own is None or np.mean(own[rows] != stored.reference) > _MOST_DIFFERING:
            raise ValueError(f"This model does not predict what the result's did. {_PASS_THE_SAME}")

    def _check_sweep(self, step: int, own: Array) -> None:
        """Refuse a sweep under which the model's `own` predictions (n,) are not the result's."""
        stored, order = self.inputs.findings.predictions, np.argsort(self.sample.indices)
        rows = order[np.searchsorted(self.sample.indices, stored.images, sorter=order)]
        if stored.head == "own" and np.mean(own[rows] != stored.predicted[step]) > _MOST_DIFFERING:
            raise ValueError(
                f"At {self.info.value_labels[step]}, this sweep gives other predictions than the "
                "result's did. Pass the result's sweep, or a list to repair for others."
            )


def _images_to_read(inputs: RepairInputs) -> Sample:
    """The result's images, and then later ones whose groups it did not fit on."""
    findings, order, labels = inputs.findings, inputs.study.order, inputs.study.data.labels
    assert labels is not None
    if labels.names != findings.info.class_names or findings.indices.max() >= len(order):
        raise ValueError(f"These are not the result's images. {_PASS_THE_SAME}")
    taken = np.argsort(order.indices)[findings.indices]
    later = np.arange(taken.max() + 1, len(order))
    unseen = later[~np.isin(order.groups[later], order.groups[taken[~findings.held_out]])]
    return order.part(np.concatenate([taken, unseen[: len(taken) // 2]]))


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
