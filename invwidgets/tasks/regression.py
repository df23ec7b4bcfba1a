"""The task of a model that estimates numbers, such as an age or an angle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.data.dataset import DataError, Dataset
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.tasks.base import ExamplePicture, Scorer, Shown, Task
from invwidgets.tasks.chance import AT_CHANCE, beats_shuffled
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.validation import Array, real
from invwidgets.wording import counted, percent

_SHOWN_NUMBERS = 2


@dataclass(frozen=True)
class Regression(Task):
    """An image scores 1 if each of the model's numbers is within `tolerance` of its target.

    Without targets, its untransformed numbers are its targets.

    Args:
        tolerance: The error that does not matter, in the targets' unit. It has no default.
        output: The index, key or function that picks the numbers from what the model returns.
    """

    target_kind = "numbers"

    tolerance: float = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance is None or not real("tolerance", self.tolerance) > 0:
            raise ValueError(
                "A regression needs the error that does not matter, above 0 and in its targets' "
                "unit. Pass task=iw.tasks.Regression(tolerance=ERROR)."
            )
        vars(self)["tolerance"] = float(self.tolerance)

    @property
    def score_name(self) -> str:
        return f"within {self.tolerance:g}"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        return model.stated_task == "regression"

    def check_data(self, data: Dataset, count: int) -> None:
        _targets_of(data)

    def scorer(self, items: ScoredItems) -> Scorer:
        return _RegressionScorer(self, items)


class _RegressionScorer(Scorer):
    task: Regression

    def __init__(self, task: Regression, items: ScoredItems) -> None:
        super().__init__(task, items)
        self._targets, self.class_names = _targets_of(items.data), ()
        self.has_targets, self._gains_over_chance = self._targets is not None, list[float]()
        against = "its targets" if self.has_targets else "its own untransformed numbers"
        self.description = f"regression, to within {task.tolerance:g} of {against}"

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        numbers, truth = _flat(outputs), self._truth(rows)
        if numbers.shape != truth.shape:
            raise ValueError(
                f"The model gives {counted(numbers.shape[1], 'number')} for an image, and its "
                f"target has {truth.shape[1]}. Pick the model's with the task's output=."
            )
        scores = self._is_near(numbers, truth)
        if at is None and len(rows) > 1:
            self._gains_over_chance += (
                scores - self._is_near(np.roll(numbers, 1, 0), truth)
            ).tolist()
        return scores

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return "Scores 100 % by definition, against its own untransformed numbers."
        return f"Within {self.task.tolerance:g} on {percent(score)} of {images}."

    def obstacle(self, reference: Array) -> str | None:
        is_informative = beats_shuffled(self._gains_over_chance)
        return super().obstacle(reference) or (None if is_informative else AT_CHANCE)

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        target = _in_words(self._truth(np.array([row]))[0]) if self.has_targets else ""
        return target, {"answer": self._answer(row, None)}

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        return [self._answer(row, None), self._answer(row, at)]

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        numbers, truth = _flat(outputs), self._truth(np.array([row]))
        caption = f"{_in_words(numbers[0])}, against {_in_words(truth[0])}"
        picture = self.items.picture(row, at, side)
        return Shown(ExamplePicture(picture, caption, not self._is_near(numbers, truth)[0]))

    def _answer(self, row: int, at: SweepStep | None) -> ExamplePicture:
        numbers = _flat(self.items.outputs(rows := np.array([row]), at))
        is_wrong = not self._is_near(numbers, self._truth(rows))[0]
        return ExamplePicture(self.items.picture(row, at), _in_words(numbers[0]), is_wrong)

    def _is_near(self, numbers: Array, truth: Array) -> Array:
        return (np.abs(numbers - truth) <= self.task.tolerance).all(1) * 1.0

    def _truth(self, rows: Array) -> Array:
        if self._targets is None:
            return _flat(self.items.outputs(rows, None))
        return self._targets[self.items.index_of(rows)]


def _flat(outputs: Any) -> Array:
    return outputs.double().reshape(len(outputs), -1).numpy()


def _in_words(numbers: Array) -> str:
    shown = [f"{each:.4g}".replace("-", "−") for each in numbers[:_SHOWN_NUMBERS]]
    return ", ".join(shown + ["…"] * (len(numbers) > _SHOWN_NUMBERS))


def _targets_of(data: Dataset) -> Array | None:
    """The numbers (n, k) that are given for the items, also as the names of their folders."""
    given = data.targets
    if given is None and data.labels:
        given = np.array(data.labels.names)[data.labels.codes]
    if given is None:
        return None
    try:
        numbers = np.array(given, np.float64).reshape(len(data), -1)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"A regression's targets must be numbers, as many for each image: {error}."
        ) from None
    for index in np.flatnonzero(~np.isfinite(numbers).all(1))[:1].tolist():
        raise DataError(f"The target of {data.name(index)} is missing. Fill it in, or remove that.")
    return numbers
