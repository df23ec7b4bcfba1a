"""What a check asks of a task, and the task of a user's own score."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from invwidgets.checks.images import CheckedImages, SweepStep, in_words
from invwidgets.data.masks import MaskFile, read_mask
from invwidgets.metrics.tolerance import ALL_THE_SAME, percent
from invwidgets.models.extractor import Wanted
from invwidgets.models.outputs import all_tensors
from invwidgets.runtime.locks import lock_for
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, numeric


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """How images are scored; `check` explains each field."""

    top_k: int = 1
    false_accept: float = 0.01
    score: Callable[[Any, Any, Any], Any] | None = None
    seed: int = 0


class Shown(NamedTuple):
    """One picture of an example."""

    pixels: Array  # uint8 (1 or 3, height, width)
    caption: str
    wrong: bool = False


class Task(ABC):
    """Turns a model's outputs into one score from 0 to 1 for each image.

    Attributes:
        description: The task's part of the model's description.
        has_targets: False if the untransformed score is 1 by definition.
        cosines: For embeddings, each one's cosine to the untransformed image's, (n,) by step.
        scores_padding: Whether the pixels that come from outside an image count.
    """

    name: ClassVar[str]
    wanted: ClassVar[Wanted]
    example_rows: ClassVar[tuple[str, ...]] = ("untransformed", "transformed")
    description: str
    has_targets = True
    notes: tuple[str, ...] = ()
    cosines: dict[SweepStep | None, Array] | None = None
    scores_padding = True

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        self.images, self.options = images, options

    def accept(self, sweep: Sweep) -> tuple[str, ...]:
        """Refuse a sweep that this task cannot score. Returns any notes on it."""
        return ()

    @abstractmethod
    def score(self, span: slice, at: SweepStep | None) -> Array:
        """The scores of a span of images at one step. None is the reference, which is first."""

    @abstractmethod
    def opening(self, score: float) -> str:
        """A sentence on the mean untransformed `score`."""

    @abstractmethod
    def obstacle(self, reference: Array) -> str | None:
        """Why "within" would mean nothing, given the first images' `reference` scores; or None."""

    @abstractmethod
    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        """A picture for each of `example_rows`, of an image with those two `scores`."""

    def _by_step(self, unknown: np.generic) -> dict[SweepStep | None, Array]:
        """A dict that has a number for each image at any step, which is `unknown` at first."""
        return defaultdict(lambda: np.full(len(self.images), unknown))


class OwnScore(Task):
    """The user's function of the outputs, the untransformed outputs and the targets."""

    name, wanted = "score", Wanted(kind="anything")

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        super().__init__(images, options)
        title = getattr(options.score, "__name__", "<lambda>")
        self.description = "your own score" + ("" if title == "<lambda>" else f", {title}")
        self._outputs_vary = False

    def score(self, span: slice, at: SweepStep | None) -> Array:
        function = self.options.score
        assert function is not None
        reference = self.images.kept("outputs", span, lambda: self.images.output(span, None))
        if at is None:
            self._outputs_vary = self._outputs_vary or _varies(reference, span.stop - span.start)
        # Copied, since the function may change what it is given.
        outputs = copy.deepcopy(reference) if at is None else self.images.output(span, at)
        with lock_for(function), torch.no_grad():
            returned = function(outputs, copy.deepcopy(reference), self._targets(span))
        scores = numeric("values of score", returned).astype(np.float64)
        count = span.stop - span.start
        if scores.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"score must return one number for each image, shape ({count},), but it returned "
                f"shape {scores.shape}. Do not average over the batch."
            )
        scores = scores.ravel()
        for row in np.flatnonzero(~(np.abs(scores - 0.5) <= 0.5 + 1e-5))[:1]:
            where = in_words(at)
            raise ValueError(
                f"score gave {scores[row]:g} for {self.images.name(span.start + row)}, {where}. It "
                "must lie from 0 to 1, where 1 is best. Scale or clip it."
            )
        return scores.clip(0, 1)

    def opening(self, score: float) -> str:
        return f"Scores {percent(score)} untransformed."

    def obstacle(self, reference: Array) -> str | None:
        return None if self._outputs_vary else ALL_THE_SAME

    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        before, after = (self.images.picture(row, each) for each in (None, at))
        return [Shown(before, percent(scores[0])), Shown(after, percent(scores[1]), True)]

    def _targets(self, span: slice) -> Any:
        """A span's targets: a tensor if they are numbers of one shape, and otherwise a list."""
        data, indices = self.images.data, self.images.indices[span]
        if data.targets is None:
            return data.labels and torch.from_numpy(data.labels.codes[indices])
        rows = [
            read_mask(target, data.name(index)) if isinstance(target, MaskFile) else target
            for index in indices.tolist()
            for target in [copy.deepcopy(data.targets[index])]
        ]
        are_numbers = all(
            isinstance(row, int | float | np.number | np.bool_ | np.ndarray) for row in rows
        )
        if are_numbers and len({np.shape(row) for row in rows}) == 1:
            stacked = np.stack(rows)
            if stacked.dtype.kind in "biuf":
                return torch.from_numpy(stacked)
        return rows


def _varies(output: Any, count: int) -> bool:
    """Whether the `output` for `count` images differs between them, or that cannot be told."""
    tensors = all_tensors(output)
    if not tensors or any(each.shape[:1] != (count,) for each in tensors):
        return not tensors or any(each.numel() for each in tensors)
    return any(not torch.allclose(each, each[:1].expand_as(each), 1e-6, 0) for each in tensors)
