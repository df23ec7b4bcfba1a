"""What a task is: its options in a `Task`, and its work on one model and sample in a `Scorer`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import torch

from invwidgets import tasks
from invwidgets.data.columns import TargetKind
from invwidgets.data.dataset import Dataset
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.modalities.movement import moves_pixels
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.heads import is_detection
from invwidgets.models.outputs import all_tensors
from invwidgets.options import StudyOptions
from invwidgets.runtime.hashing import content_digest
from invwidgets.tasks.chance import ALL_THE_SAME
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.mistakes import where_mistakes_go
from invwidgets.tasks.values import ANSWER, SCORE, ItemValues
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, factors_of, is_built_in
from invwidgets.validation import Array
from invwidgets.wording import percent

# How a photo gets to the model: cropped to its shape, stretched to that, or in a shape of its own.
Framing: TypeAlias = Literal["cropped", "whole", "own"]


class DetectorError(ValueError):
    """The model returns boxes, and the task is another."""


@dataclass(frozen=True)
class Task(ABC):
    """How one kind of model is judged. Its fields are its options.

    Args:
        output: The index, key or function that picks from what the model returns.
    """

    target_kind: ClassVar[TargetKind] = "class"
    uses_targets: ClassVar[bool] = True  # if not, the untransformed score is 1 by definition
    takes_head_classes: ClassVar[bool] = False
    # Whether a few items' untransformed scores say how well the model is set up.
    tests_setup: ClassVar[bool] = True
    tests_targets: ClassVar[bool] = False  # whether its scorer can find a `target_problem`
    # The repair that keeps the network as it is, and that a diagnosis tries; empty if it has none.
    cure: ClassVar[Literal["refit", "adapt", "threshold", ""]] = ""
    has_hubs: ClassVar[bool] = False  # whether a miss lands on an image of a gallery

    output: int | str | Callable[[Any], Any] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.output, int | str | None) or callable(self.output)):
            raise TypeError(f"output must be an index, a key or a function, not {self.output!r}.")

    @property
    def name(self) -> str:
        """What `task=` and results call it."""
        return type(self).__name__.lower()

    @property
    def score_name(self) -> str:
        """What its score is called, as in "91 % accuracy"."""
        return "score"

    @property
    def settings(self) -> dict[str, Any]:
        """The options that decide what a score means, as JSON, where they are not the defaults."""
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return {name: getattr(self, name) for name in changed if name != "output"}

    @property
    def runs_user_code(self) -> bool:
        """Whether one of its options is a function, which may change unseen."""
        return any(map(callable, vars(self).values()))

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        """Whether `task="auto"` should take it, since the model or the data make that plain."""
        return False

    def framing(self, data: Dataset) -> Framing:
        """How photos with such targets must get to the model."""
        return "cropped"

    def prepared(self, model: Adapter) -> Adapter:
        """The `model` as this task calls it."""
        return model

    def with_data_read(self, options: StudyOptions) -> Self:
        """The same task, with any images among its options read as the data is."""
        return self

    def check_data(self, data: Dataset, count: int) -> None:  # noqa: B027
        """Refuse data of which `count` items cannot be scored, before the model runs."""

    def for_a_preview(self, order: Array, data: Dataset) -> Array:
        """The items of a random `order`, in one whose first few can be scored by themselves."""
        return order

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        """Refuse a sweep that cannot be scored. Returns any notes on it."""
        for condition in conditions_of(sweep):
            ours, theirs = inputs.data.targets, inputs.in_condition(condition).data.targets
            if not self.uses_targets or ours is None or theirs is None:
                continue
            if content_digest(list(ours)) != content_digest(list(theirs)):
                raise ValueError(
                    f"The condition {condition.name!r} has other targets than the data, and the "
                    f"task {self.name!r} keeps each item's own. Give only its images."
                )
        return ()

    def decoder(self, trial: Trial) -> Decoder:
        """How outputs like the trial's are decoded. A model that cannot be scored is refused."""
        refuse_detector(trial)
        return Decoder()

    @abstractmethod
    def scorer(self, items: ScoredItems) -> "Scorer":
        """What scores these `items`. It may run the model, and may choose among them."""


def kind_named(name: str) -> type[Task]:
    """The task that results call `name`. One's own score has only what all tasks have."""
    return getattr(tasks, tasks.NAMES[name]) if name in tasks.NAMES else Task


class ExamplePicture(NamedTuple):
    """One picture of an example."""

    content: Array | str  # uint8 (1 or 3, height, width), or a text
    caption: str
    wrong: bool = False
    legend: tuple[tuple[str, str], ...] = ()  # the names and colors of the classes drawn on it


class Shown(NamedTuple):
    """One image up close, with a model's whole answer."""

    picture: ExamplePicture
    bars: Sequence[tuple[str, float]] = ()  # the best classes, each with its probability
    neighbors: Sequence[ExamplePicture] = ()
    strength: tuple[str, float] | None = None  # a finer measure than the score, with its name


class OwnSlices(NamedTuple):
    """A task's own way to divide items, beside their classes. It is read as a `Division`."""

    by: str
    names: Sequence[str]
    members: Callable[[Array], tuple[Array, Array]]
    channel: Callable[[int], str]


class Scorer(ABC):
    """Turns a model's decoded outputs into one score from 0 to 1 for each item.

    Attributes:
        description: The task's part of the model's description.
        has_targets: False if the untransformed score is 1 by definition.
        doubt: If the task is only assumed, why, and what to pass.
        values: What it notes beside the scores. Its owner keeps those there too.
        class_names: Those of the classes that are slices. By default they are the labels.
        scores_classes: Whether it notes each class's own scores, in a `class_channel`.
        scores_strangers: Whether it notes a second score, in the channel `STRANGERS`.
        mapping: Each label or mask value, with the output that it is matched to.
        answer_names: Those of the classes that it notes in the channel `ANSWER`.
        mistakes: A sentence on a `share` of the mistakes, which go to the class `name`.
        draws: If scores rest on a fitted threshold, its resampled values in standard errors. It
            then notes a `drift_channel` for each kind of score.
        scores_padding: Whether the pixels that come from outside an image count.
        causes: Channels that add up to 1 less the score, each named after a kind of mistake.
    """

    example_rows: ClassVar[tuple[str, ...]] = ("untransformed", "transformed")
    draws_answers = False  # whether an example's answer is in its picture, and not only under it
    notes: tuple[str, ...] = ()
    doubt = ""
    scores_padding, scores_classes, scores_strangers = True, False, False
    answer_names: Sequence[str] = ()
    mapping: Sequence[tuple[str, str]] = ()
    mistakes = "{share} of the new mistakes are called {name}."
    draws: Array | None = None
    causes: tuple[str, ...] = ()

    def __init__(self, task: Task, items: ScoredItems) -> None:
        self.task, self.items = task, items
        self.description, self.has_targets = task.name, task.uses_targets
        self.class_names: Sequence[str] = items.data.labels.names if items.data.labels else ()
        self.values, self._outputs_vary = ItemValues(), False

    @abstractmethod
    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Any:
        """The scores of some rows, from their `outputs` at one step; None is the reference."""

    def score_reference(self, rows: Array) -> Any:
        """The scores of some untransformed rows. They are asked for once, and before any other."""
        outputs = self.items.outputs(rows, None)
        self._outputs_vary = self._outputs_vary or _varies(outputs, len(rows))
        return self.score(rows, outputs, None)

    def for_another_model(self) -> Self:
        """A scorer of the same items and targets, which has noted nothing."""
        other = copy(self)
        other.values = ItemValues()
        return other

    def on(self, items: ScoredItems) -> Self:
        """A scorer that shares nothing that it changes, for a copy of our `items`."""
        other = self.for_another_model()
        other.items = items
        return other

    def without_targets(self, items: ScoredItems) -> "Scorer":
        """A scorer of other `items`, which are held against their untransformed answers."""
        return self.task.scorer(items)

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        """A scored item with its `outputs` at one step, in a picture of up to `side` pixels."""
        score = self.values.get(SCORE, at, np.array([row]))[0]
        return Shown(ExamplePicture(self.items.picture(row, at, side), f"scores {percent(score)}"))

    def where_mistakes_go(self, values: dict[str, Array]) -> str:
        """A sentence on that, given the `values` noted for the items that lose; or empty."""
        if not self.answer_names:
            return ""
        return where_mistakes_go(values[ANSWER], self.answer_names, self.mistakes)

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        """Which of the items at `indices` have which class, as pairs of (positions, codes).

        The items start with those of the first rows, in order. Any that follow are `spare` ones.
        """
        labels = self.items.data.labels
        assert labels is not None
        return np.arange(len(indices)), labels.codes[indices]

    def own_slices(self) -> Iterator[OwnSlices]:
        """Its other slices, whose members it finds as `classes_of` does."""
        return iter(())

    def mean_ap(self, rows: Array, at: SweepStep | None) -> float:
        """COCO's mean average precision of some scored `rows`; NaN if there is no such thing."""
        return np.nan

    @property
    def predicts_classes(self) -> bool:
        """Whether an item's classes are known only once it has been scored untransformed."""
        return False

    def spare(self, indices: Array) -> Array:
        """Those of the items at `indices`, beyond the sample, that it can score for a slice."""
        return indices

    def opening(self, score: float, images: str) -> str:
        """A sentence on the mean untransformed `score` of some `images`, such as "32 images"."""
        return f"Scores {percent(score)} untransformed, on {images}."

    def obstacle(self, reference: Array) -> str | None:
        """Why "within" would mean nothing, given the first items' `reference` scores; or None."""
        return None if self._outputs_vary else ALL_THE_SAME

    def target_problem(self, spans: Iterator[Array]) -> str:
        """Why the targets of the rows in `spans` seem to be misread, with the cure; or empty."""
        return ""

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        """A scored item's target in words, and its untransformed pictures by their titles."""
        score = self.values.get(SCORE, None, np.array([row]))[0]
        caption = percent(score) if self.has_targets else ""
        return "", {
            "score" if caption else "input": ExamplePicture(self.items.picture(row, None), caption)
        }

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        """A picture for each of `example_rows`, of an item with those `scores` before and after.

        One of the rows must be called "transformed".
        """
        return [
            ExamplePicture(self.items.picture(row, None), percent(scores[0])),
            ExamplePicture(self.items.picture(row, at), percent(scores[1]), True),
        ]


def refuse_detector(trial: Trial) -> None:
    """Refuse a model that returns boxes, unless only one of its layers is asked for."""
    if trial.options.layer is None and is_detection(trial.trace.output):
        raise DetectorError(
            'The model is an object detector. Pass task="detection", or name a layer= to take its '
            "features."
        )


def refuse_what_targets_cannot_follow(inputs: Modality, sweep: Sweep, targets: str) -> None:
    """Refuse a sweep that takes things elsewhere than some `targets`, such as "masks", can go."""
    for each in (c for c in conditions_of(sweep) if inputs.in_condition(c).data.targets is None):
        raise ValueError(
            f"Things lie elsewhere in another photo, so both need {targets}. Give the data, and "
            f"the condition {each.name!r}, as (images, {targets})."
        )
    for factor in () if conditions_of(sweep) else factors_of(sweep):
        if not is_built_in(factor) and moves_pixels(factor, inputs.shape):
            raise ValueError(
                f"The transform {factor.name!r} moves pixels, and {targets} move only with the "
                "built-in sweeps. Use one of those. If things do stay in their places, give its "
                "Sweep moves_pixels=False."
            )


def refuse_masks(data: Dataset) -> None:
    """Refuse masks, for a task that needs labels."""
    if data.targets is not None and data.labels is None:
        raise ValueError('The targets are masks, and not labels. Use task="segmentation".')


def _varies(output: Any, count: int) -> bool:
    """Whether the `output` for `count` items differs between them, or that cannot be told."""
    tensors = all_tensors(output)
    if not tensors or any(each.shape[:1] != (count,) for each in tensors):
        return not tensors or any(each.numel() for each in tensors)
    return any(not torch.allclose(each, each[:1].expand_as(each), 1e-6, 0) for each in tensors)
