"""The task of a model that says for each class whether an image has it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from invwidgets.data.dataset import DataError, Dataset
from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.heads import are_probabilities, check_probabilities, find_scores
from invwidgets.models.outputs import Field, tensor_at
from invwidgets.options import StudyOptions
from invwidgets.tasks.base import ExamplePicture, Scorer, Shown, Task, refuse_detector
from invwidgets.tasks.chance import AT_CHANCE, beats_shuffled, clearly_gains
from invwidgets.tasks.class_mapping import NameIndex, output_names
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import class_channel
from invwidgets.validation import Array, real, suggest
from invwidgets.wording import percent

_CLASSES_SHOWN = 6


@dataclass(frozen=True)
class MultiLabel(Task):
    """An image's score is the F1 of the classes that the model gives it, against its own.

    Its targets are a row of 0 and 1, or a list of its classes. Without targets, its untransformed
    classes are its own.

    Args:
        threshold: The probability above which the model gives a class. Logits get a sigmoid first.
        output: The index, key or function that picks the scores from what the model returns.
    """

    target_kind, tests_targets = "classes", True
    takes_head_classes = True

    threshold: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        share = vars(self)["threshold"] = real("threshold", self.threshold)
        if not 0 < share < 1:
            raise ValueError(f"threshold is a probability between 0 and 1, not {share:g}.")

    @property
    def score_name(self) -> str:
        return "F1"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        return model.stated_task == "multilabel"

    def decoder(self, trial: Trial) -> Decoder:
        refuse_detector(trial)
        if (found := find_scores(trial.trace, trial.count, 0, stated=True)) is None:
            raise ValueError(
                "The model's output holds no row of scores for each image. Pick one with the "
                "task's output=, or choose another task=."
            )
        scores = tensor_at(trial.trace.output, found.field)
        are_logits = found.threshold == 0 or not are_probabilities(scores)
        return _Probabilities(found.field, found.width, are_logits)

    def scorer(self, items: ScoredItems) -> Scorer:
        return _MultiLabelScorer(self, items)


@dataclass(frozen=True)
class _Probabilities(Decoder):
    """Gives each class's probability, (n, classes)."""

    field: Field
    classes: int
    are_logits: bool

    def select(self, output: Any) -> Any:
        return tensor_at(output, self.field)

    def decode(self, selected: Any, shape: tuple[int, ...]) -> Any:
        scores = selected.reshape(len(selected), -1).double()
        if self.are_logits:
            return scores.sigmoid()
        check_probabilities(scores)
        return scores


class _MultiLabelScorer(Scorer):
    task: MultiLabel
    scores_classes = True

    def __init__(self, task: MultiLabel, items: ScoredItems) -> None:
        super().__init__(task, items)
        reader, decoder = items.reader, items.reader.extractor.decoder
        assert isinstance(decoder, _Probabilities)
        given, count = reader.options.head_classes, decoder.classes
        if not isinstance(given, list | None):
            raise TypeError("For several labels, head_classes is a list of the outputs' classes.")
        names = output_names(count, reader.model.output_names, given)
        self._targets, columns, how = _targets_of(items.data, count, names)
        self.class_names = (
            [each[0] for each in names] if names else columns or list(map(str, range(count)))
        )
        self.mapping = [(name, f"output {at}") for at, name in enumerate(columns) if name]
        self.has_targets, self._gains_over_chance = self._targets is not None, list[float]()
        self._is_named = names is not None
        self._given_at_first: dict[int, Array] = {}  # by row
        self.description = (
            f"any of {count:,} classes, where {'the sigmoid of ' * decoder.are_logits}its output "
            f"is above {task.threshold:g}, {how}"
        )

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        given = self._given(outputs)
        if at is None:
            self._given_at_first |= zip(rows.tolist(), given, strict=True)
        truth = self._truth(rows)
        for code in np.flatnonzero(truth.any(0)).tolist():
            self.values.put(
                class_channel(code), at, rows[truth[:, code]], given[truth[:, code], code]
            )
        scores = _f1(given, truth)
        if at is None and len(rows) > 1:
            self._gains_over_chance += (scores - _f1(np.roll(given, 1, 0), truth)).tolist()
        return scores

    @property
    def predicts_classes(self) -> bool:
        return not self.has_targets

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        rows = np.arange(min(len(indices), len(self.items)))
        places, codes = np.nonzero(
            self._truth(rows) if self._targets is None else self._targets[indices]
        )
        return places, codes

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return "Mean F1 100 % by definition, against its own untransformed classes."
        return f"Mean F1 {percent(score)}, on {images}."

    def obstacle(self, reference: Array) -> str | None:
        is_informative = beats_shuffled(self._gains_over_chance)
        return super().obstacle(reference) or (None if is_informative else AT_CHANCE)

    def target_problem(self, spans: Iterator[Array]) -> str:
        """Another order is fitted on the first images, and must then gain on the later ones."""
        if self._targets is None or self._is_named:
            return ""

        def read(rows: Array) -> tuple[Array, Array]:
            return self._given(self.items.outputs(rows, None)), self._truth(rows)

        rest = list(spans)
        first = [rows for rows in rest if rows[0] < FIRST_LOOK]
        given, truth = (
            np.concatenate(each) * 2.0 - 1 for each in zip(*map(read, first), strict=True)
        )
        order = linear_sum_assignment(given.T @ truth + np.eye(given.shape[1]), maximize=True)[1]
        if (order == np.arange(len(order))).all() or not (rest := rest[len(first) :]):
            return ""
        given, truth = map(np.concatenate, zip(*map(read, rest), strict=True))
        old, new = _f1(given, truth), _f1(given, truth[:, order])
        if not clearly_gains(new - old):
            return ""
        names = json.dumps([self.class_names[at] for at in order], ensure_ascii=False)
        return (
            f"The outputs seem to be in another order than the targets' classes: {len(old)} images "
            f"score {percent(old.mean())} as they are, and {percent(new.mean())} with "
            f"head_classes={names}. Pass that, or the order of the model's training."
        )

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        target = self._in_words(self._truth(np.array([row]))[0]) if self.has_targets else ""
        return target, {"answer": self._answer(row, None)}

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        return [self._answer(row, None), self._answer(row, at)]

    def on(self, items: ScoredItems) -> Self:
        other = super().on(items)
        other._given_at_first = {}
        return other

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        shares, truth = outputs[0].numpy(), self._truth(np.array([row]))[0]
        given, best = (
            self._given(outputs)[0],
            np.argsort(-(shares + truth))[:_CLASSES_SHOWN].tolist(),
        )
        bars = [
            (
                f"{'✓ ' * bool(truth[at] and self.has_targets)}{self.class_names[at]}",
                float(shares[at]),
            )
            for at in best
        ]
        picture = self.items.picture(row, at, side)
        return Shown(
            ExamplePicture(picture, self._in_words(given), bool((given != truth).any())), bars
        )

    def _answer(self, row: int, at: SweepStep | None) -> ExamplePicture:
        rows = np.array([row])
        given = self._given(self.items.outputs(rows, at))[0] if at else self._given_at_first[row]
        is_wrong = bool((given != self._truth(rows)[0]).any())
        return ExamplePicture(self.items.picture(row, at), self._in_words(given), is_wrong)

    def _in_words(self, classes: Array) -> str:
        return (
            ", ".join(self.class_names[code] for code in np.flatnonzero(classes).tolist()) or "none"
        )

    def _given(self, probabilities: torch.Tensor) -> Array:
        return probabilities.numpy() > self.task.threshold

    def _truth(self, rows: Array) -> Array:
        if self._targets is None:
            return np.stack([self._given_at_first[row] for row in rows.tolist()])
        return self._targets[self.items.index_of(rows)]


def _f1(given: Array, truth: Array) -> Array:
    """Of each row (n, classes). It is 1 where neither has any class."""
    total = given.sum(1) + truth.sum(1)
    return np.where(total > 0, 2 * (given & truth).sum(1) / total.clip(1), 1)


def _targets_of(data: Dataset, count: int, head: Any) -> tuple[Array | None, list[str], str]:
    """Which of `count` outputs each item has (n, count), their labels, and how that is known.

    `head` has the outputs' names, if they are known.
    """
    if data.targets is None and data.labels is None:
        return None, [], "without targets"
    sets, order = _label_sets(data)
    is_numbered = all(label.isdecimal() for label in order)
    if head and (not is_numbered or {each[0] for each in head} >= set(order)):
        found, how = map(NameIndex(head).find, order), "by name"
        outputs = [each[0] if each else -1 for each in found]
    elif is_numbered:
        outputs, how = [int(label) if int(label) < count else -1 for label in order], "by number"
    elif len(order) == count:
        outputs, how = (
            list(range(count)),
            "in their order" if data.target_names else "in sorted order",
        )
    else:
        raise DataError(
            f"The model has {count} outputs, and the targets {len(order)} classes. Name the "
            "outputs' classes in order with head_classes=."
        )
    for label in (label for label, output in zip(order, outputs, strict=True) if output < 0):
        hint = suggest(label, [each[0] for each in head]) if head else f"It has {count}, from 0 on."
        raise DataError(f"The model has no output for the class {label!r}. {hint}")
    output_of, table = dict(zip(order, outputs, strict=True)), np.zeros((len(data), count), bool)
    for row, labels in zip(table, sets, strict=True):
        row[[output_of[label] for label in labels]] = True
    label_of = {output: label for label, output in output_of.items()}
    names = [] if how == "by number" else [label_of.get(at, "") for at in range(count)]
    return table, names, f"matched to the targets {how}"


def _label_sets(data: Dataset) -> tuple[list[list[str]], Sequence[str]]:
    """The names of each item's classes, and all names in their order."""
    given, names = data.targets, data.target_names
    if given is None:
        assert data.labels is not None
        return [[data.labels.names[code]] for code in data.labels.codes], data.labels.names
    rows = [np.atleast_1d(np.asarray(sorted(e) if isinstance(e, set) else e)) for e in given]
    are_numbers = all(row.dtype.kind in "biuf" for row in rows)
    is_table = are_numbers and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
    if is_table and np.isin(rows, (0, 1)).all():
        order = list(map(str, names or range(len(rows[0]))))
        return [[order[at] for at in np.flatnonzero(row)] for row in rows], order
    if are_numbers and any(
        (row % 1 != 0).any() or (row < 0).any() for row in rows if row.dtype != bool
    ):
        raise DataError(
            "Several labels must be rows of 0 and 1, or lists of classes. Round or drop the rest."
        )
    sets = [
        [str((names[int(e)] if names else int(e)) if are_numbers else e) for e in row]
        for row in rows
    ]
    return sets, list(map(str, names)) if names else sorted(
        {name for each in sets for name in each}
    )
