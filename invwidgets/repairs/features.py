"""The features of a classifier's repair, in a three-way split."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.model_sweep import ModelSweep, slot_values
from invwidgets.data.sampling import Sample, arrange
from invwidgets.repairs.inputs import (
    MOST_DIFFERING,
    PASS_THE_SAME,
    RepairInputs,
    check_enough_left,
    images_to_read,
)
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.tasks.class_mapping import Head
from invwidgets.tasks.classification import ClassDecoder
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

_TEST_SHARE = 2 / 3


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

    train: Array
    validation: Array
    head: Head | None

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
        order = images_to_read(inputs)
        study = replace(inputs.study, order=order, count=len(order))
        swept = ModelSweep(study, sweep, inputs.options, inputs.cache)
        self.reader = reader = swept.reader
        inputs.check_width(reader)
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
        raise ValueError(f"These images or their groups are not the result's. {PASS_THE_SAME}")

    def _split(self) -> tuple[Array, Array, Array]:
        findings, sample, labels = self.inputs.findings, self.sample, self.inputs.study.data.labels
        assert labels is not None
        fitted = np.isin(sample.indices, findings.indices[~findings.held_out])
        rest = np.flatnonzero(~np.isin(sample.groups, sample.groups[fitted]))
        check_enough_left(len(rest))
        labels = replace(labels, codes=sample.codes[rest])
        split = arrange(labels, len(rest), sample.groups[rest], _TEST_SHARE, 0)
        validation, test = rest[split.indices[~split.held_out]], rest[split.indices[split.held_out]]
        if len(test) == 0:
            raise ValueError("The held-out images form too few groups. Give more groups.")
        return np.flatnonzero(fitted), np.sort(validation), np.sort(test)

    def _check_against_result(self, own: Array | None, notes: tuple[str, ...]) -> None:
        """Refuse images or a model that are not the result's. `own` are its predictions (n,)."""
        stored = self.inputs.findings.predictions
        assert stored is not None
        row_of = {image: row for row, image in enumerate(self.sample.indices.tolist())}
        if not set(stored.images.tolist()) <= set(row_of):
            raise ValueError(f"Some of the result's images cannot be read. {' '.join(notes)}")
        rows = [row_of[image] for image in stored.images.tolist()]
        if not np.array_equal(self.sample.codes[rows], stored.truth):
            raise ValueError(f"These images have other labels than the result's. {PASS_THE_SAME}")
        if stored.head != "own" or not stored.comparable:
            return
        if own is None or np.mean(own[rows] != stored.reference) > MOST_DIFFERING:
            raise ValueError(f"This model does not predict what the result's did. {PASS_THE_SAME}")

    def _check_sweep(self, step: int, own: Array) -> None:
        """Refuse a sweep under which the model's `own` predictions (n,) are not the result's."""
        stored, order = self.inputs.findings.predictions, np.argsort(self.sample.indices)
        assert stored is not None
        rows = order[np.searchsorted(self.sample.indices, stored.images, sorter=order)]
        if stored.head == "own" and np.mean(own[rows] != stored.predicted[step]) > MOST_DIFFERING:
            raise ValueError(
                f"At {self.info.value_labels[step]}, this sweep gives other predictions than the "
                "result's did. Pass the result's sweep, or a list to repair for others."
            )
