"""The images that a classifier's repair is reported on, under every transform of its report."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.data.dataset import Dataset
from invwidgets.data.sampling import first_of_groups
from invwidgets.metrics.behavior import Behavior, behavior
from invwidgets.models.heads import are_probabilities, as_logits
from invwidgets.repairs.features import RepairData
from invwidgets.repairs.finetune import scores_of
from invwidgets.repairs.heads import LinearHead
from invwidgets.repairs.reporting import conditions_of_report, unseen_part
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.class_mapping import ranked_outputs
from invwidgets.validation import Array


class Answers(NamedTuple):
    """What one model says on the test images."""

    predicted: list[Array]  # for each condition, the classes that count (values, images)
    tables: list[ScoreTable]  # their scores
    confidence: Array  # (images,): the probability that it gives its best `top_k`, untransformed


class Evaluation:
    """The features of the test images under each condition. Creating it reads them.

    Attributes:
        indices: The images' positions in the user's `test`, or else in the data.
        truth, groups: (images,).
        conditions: The untransformed images, then the repair's sweeps, and then all others.
        own: The answers of the model's own head; None if it has none for these classes.
        notes: What was left out of the user's `test`.
    """

    indices: Array
    groups: Array

    def __init__(
        self, data: RepairData, check_cancelled: CancelCheck, on_value: Callable[[int, int], None]
    ) -> None:
        self._data, test = data, data.inputs.test
        self._reader, self.notes = data.reader, tuple[str, ...]()
        rows = data.sample.part(data.test)
        self.indices, self.truth, self.groups = rows.indices, rows.codes, rows.groups
        if test is not None:
            self._take(test)
        self.conditions = list(conditions_of_report(data.inputs, self._reader, len(self.indices)))
        size = 4 * data.info.width * sum(len(c.values) * c.count for c in self.conditions)
        check_fits("The test images' features", size, "Give fewer test images, or suite=[].")
        self._features: list[Tensor] = []
        predicted, start, untransformed = list[Array](), 0, torch.empty(0)
        done, total = 0, sum(len(each.values) for each in self.conditions)
        for each in self.conditions:
            if test is None and each.role == "repaired":  # These were read with the others.
                slots, start = slice(start, start + len(each.values)), start + len(each.values)
                self._features.append(data.features[slots][:, data.test])
                if data.own_predictions is not None:
                    predicted.append(data.own_predictions[slots][:, data.test])
            else:
                read = partial(self._reader.read, self.indices[: each.count], each.sweep)
                batches = [read(value, check_cancelled) for value in each.values]
                self._features.append(torch.stack([b.features.cpu().float() for b in batches]))
                if data.head:
                    scores = torch.stack([b.outputs.float() for b in batches])
                    predicted.append(self._counted(scores, data.head.codes))
                    untransformed = scores[0] if each.role == "untransformed" else untransformed
            on_value(done := done + len(each.values), total)
        self.own = self._answers(predicted, untransformed) if data.head else None

    def of_head(self, head: LinearHead) -> Answers:
        """The answers of a linear `head` on the model's features."""
        task = self._data.inputs.task
        predicted = [
            head.answers(each, self.truth[: each.shape[1]], task) for each in self._features
        ]
        return self._answers(predicted, head.scores(self._features[0][0]))

    def of_model(self, model: nn.Module, codes: Array, check_cancelled: CancelCheck) -> Answers:
        """The answers of another `model`, whose outputs stand for the classes `codes`."""
        predicted, untransformed = [], torch.empty(0)
        for each in self.conditions:
            run = partial(scores_of, model, self._reader, self.indices[: each.count], each.sweep)
            scores = torch.stack([run(value, check_cancelled).cpu() for value in each.values])
            predicted.append(self._counted(scores, codes))
            untransformed = scores[0] if each.role == "untransformed" else untransformed
        return self._answers(predicted, untransformed)

    def behavior(self, source: str, answers: Answers) -> Behavior:
        """The accuracy and flips along the repair's sweeps, one after the other."""
        swept = np.concatenate(answers.predicted[1 : 1 + len(self._data.inputs.sweeps)])
        return behavior(source, swept, answers.predicted[0][0], self.truth, self.groups)

    @property
    def _threshold(self) -> float:
        """Of a single score, which only the model's own head can give."""
        return self._data.head.threshold if self._data.head else 0

    def _counted(self, scores: Tensor, codes: Array) -> Array:
        """The classes that count, for `scores` (values, images, outputs) of the classes `codes`."""
        task = self._data.inputs.task
        best = codes[ranked_outputs(scores.numpy(), self._threshold, task.top_k)]
        return task.answers(best, self.truth[: scores.shape[1]])

    def _answers(self, predicted: list[Array], untransformed: Tensor) -> Answers:
        """The `predicted` classes with their scores, given the head's `untransformed` outputs."""
        scores = [self._data.inputs.task.scores(p, self.truth[: p.shape[1]]) for p in predicted]
        tables = [
            ScoreTable(reference=scores[0][0, :count], swept=each, groups=self.groups[:count])
            for each, count in zip(scores, (c.count for c in self.conditions), strict=True)
        ]
        logits = as_logits(untransformed, self._threshold)
        add_up = untransformed.shape[1] > 1 and logits.sum(1).sub(1).abs().max() < 1e-3
        shares = logits if add_up and are_probabilities(logits) else logits.softmax(1)
        confidence = shares.topk(self._data.inputs.task.top_k).values.sum(1)
        return Answers(predicted, tables, confidence.double().numpy())

    def _take(self, test: Dataset) -> None:
        """Take those of the user's `test` images that can be read, and that no repair has seen."""
        data, labels = self._data, test.labels
        assert labels is not None
        self._reader, order, self.notes = unseen_part(data.inputs, data.inputs.sweep, data.seen)
        inputs = self._reader.inputs
        codes = np.array([data.info.class_names.index(name) for name in labels.names])
        self.indices, self.truth = order.indices, codes[order.codes]
        self.groups = first_of_groups(order.groups, inputs.digests(order.indices))
