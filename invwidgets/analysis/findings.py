"""What an analysis found, as plain data: no model, and thumbnails of a few images.

Arrays over values are indexed by *slot*. The first τ slots are the sweep's values. If the
untransformed images, the reference, are not among them, they take one more slot at the end.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from invwidgets.analysis.cures import CureTrial
from invwidgets.analysis.predictions import Predictions, TaskInfo
from invwidgets.analysis.task_answers import TaskAnswers, by_fragility
from invwidgets.metrics.behavior import Behavior, behavior_of_scores
from invwidgets.metrics.divergences import Associativity, custom_matrix, custom_value
from invwidgets.metrics.names import Divergence
from invwidgets.metrics.reference import Criterion
from invwidgets.metrics.verdict import Verdict
from invwidgets.models.layers import Layer
from invwidgets.scores.answer import Check, conclude, nothing_to_lose
from invwidgets.scores.evidence import Evidence, Limits
from invwidgets.scores.findings import PreviewFindings
from invwidgets.scores.members import CLASS
from invwidgets.scores.table import ScoreTable
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.tasks.base import Task, kind_named
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.builtin import Operation
from invwidgets.validation import Array

_FRAGILE = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class AnalysisInfo:
    """What was analyzed."""

    model: str
    layer: str  # where the features were taken, in words
    width: int  # d
    transform: str
    unit: str
    values: Array  # (τ,)
    reference: int  # the reference's slot
    class_names: tuple[str, ...]
    identity: float | None  # the value that changes nothing, whether or not it is swept
    operation: Operation | None = None  # the transform, if it is a built-in one
    words: tuple[str, ...] = ()  # the names of the values, if they are real conditions
    description: str = ""  # what the trials settled about the model, in words
    layers: tuple[Layer, ...] = ()  # the model's other layers that could be analyzed

    @property
    def slots(self) -> int:
        """The number of slots: τ, or τ + 1 if the reference is not among the sweep's values."""
        return max(len(self.values), self.reference + 1)

    @property
    def tested(self) -> Array:
        """Which of the τ values are not the reference."""
        return np.arange(len(self.values)) != self.reference

    def limits(self, max_slice_drop: float | None = None) -> Limits:
        """Limits for the sweep, whose `max_drop` is still to be chosen."""
        return Limits(axis=self.axis, tested=self.tested, max_drop=0, max_slice_drop=max_slice_drop)

    @property
    def summary(self) -> str:
        """The description. A result that is older than descriptions knows only its features."""
        return self.description or f"Features: {self.layer}"

    @cached_property
    def axis(self) -> Axis:
        """How to label the sweep."""
        return Axis(self.transform, self.unit, self.values, self.identity, self.words)

    @property
    def value_labels(self) -> list[str]:
        """The sweep's values as text, with their unit."""
        return self.axis.value_labels


class ClassScores(NamedTuple):
    """The scores of k classes."""

    names: tuple[str, ...]
    images: Array  # (k,): how many each is scored on
    reference: Array  # (k,)
    swept: Array  # (τ, k)


@dataclass(frozen=True, eq=False)
class Thumbnails:
    """Thumbnails of a few of the scored images."""

    positions: Array  # (g,) among the scored images
    pictures: Array  # (slots, g, 1 or 3, height, width) of uint8, or (slots, g) of texts


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """One snapshot of an analysis. Cells that are not yet computed, or are undefined, hold NaN."""

    info: AnalysisInfo
    indices: Array  # (n,) the positions of the analyzed images in the user's data
    held_out: Array  # (n,)
    paths: tuple[SparsePath | None, ...]  # (slots,)
    divergences: dict[str, Array]  # (slots, slots) each
    halves: tuple[SparsePath, ...]  # fitted on two halves of the reference
    variability: dict[str, float]  # each divergence between those two
    associativity: Associativity
    cka_done: Array  # (slots,): on wide features, CKA lags behind the paths
    cka_plain: Array  # (slots, slots)
    cka_debiased: Array
    cka_error: float  # the largest standard error of a cell; 0 if they are exact
    transfer: Array  # (k, slots, slots): held-out accuracy, by λ, slot fitted at, slot tested at
    table: ScoreTable  # it is empty in a draft, unless the model is a classifier
    task: TaskInfo
    evidence: Evidence | None = None  # what the scores show at 95 %, once all are in
    predictions: Predictions | None  # None for another task than classification
    answers: TaskAnswers | None = None  # such a task's, once the analysis is complete
    verdict: Verdict | None  # None until the analysis is complete
    converged: bool  # whether every sparse layer meets the optimality conditions
    no_op: Array  # (τ,): where the transform changes no pixel, the identity aside
    notes: tuple[str, ...]
    settings: dict[str, Any]
    thumbnails: Thumbnails | None = None
    preview: PreviewFindings | None = None  # of a model, once its analysis is complete
    # A measure that is shown in place of CKA, and its matrix.
    other_similarity: tuple[str, Array] | None = None
    probes: Array | None = None  # (2, slots): their accuracies, once the analysis is complete
    layers_beat_chance: bool = True  # the reference's densest sparse layer, on held-out images
    combined_accuracy: Array | None = None  # (slots,): of the densest combined layer, held out
    cure: CureTrial = CureTrial(None)  # noqa: RUF009 (it cannot change)
    depth: tuple[tuple[str, ...], Array] | None = None  # a depth profile's layers, and its matrix
    # If these are only the first images: how many there will be, and how many the layers need.
    draft: tuple[int, int] | None = None

    @cached_property
    def behavior(self) -> Behavior:
        """The head's accuracy and flips, or those of the task."""
        if self.predictions:
            return self.predictions.behavior
        return behavior_of_scores("the model", self.table, self.task.score_name)

    @property
    def has_stand_in(self) -> bool:
        """Whether a sparse layer is scored, since the model has neither a head nor a task."""
        return (
            self.classifies and self.predictions is not None and self.predictions.head == "sparse"
        )

    @property
    def has_real_rows(self) -> bool:
        """Whether the sparse layers are fitted to labels or masks, and not to stand-ins."""
        return bool(self.settings.get("labelled", True))

    @property
    def rows_noun(self) -> str:
        """What the sparse layers classify."""
        return {"segmentation": "pixels", "detection": "boxes"}.get(self.task.name, "images")

    @property
    def task_kind(self) -> type[Task]:
        """The class of the task, which says what applies to it."""
        return kind_named(self.task.name)

    @cached_property
    def class_scores(self) -> ClassScores:
        """Each class's own score, as its slice has it. It is empty until all scores are in."""
        slices = self.evidence.slices if self.evidence else None
        if slices is None:
            return ClassScores((), np.zeros(0, int), np.zeros(0), np.zeros((self.steps, 0)))
        codes = [code for code, (by, _) in enumerate(slices.names) if by == CLASS]
        step, drops = int(self.info.tested.argmax()), slices.drops
        before = slices.scores[step, codes] + drops.mean[step, codes]
        return ClassScores(
            tuple(slices.names[code][1] for code in codes),
            drops.images[step, codes].astype(int),
            before,
            np.where(self.info.tested[:, None], slices.scores[:, codes], before),
        )

    @property
    def steps(self) -> int:
        """τ, the number of values of the sweep."""
        return len(self.info.values)

    @property
    def lambdas(self) -> Array:
        """The penalties λ of every path, (k,), falling."""
        return self.associativity.combined.lambdas

    @property
    def done(self) -> Array:
        """Which of the τ values are computed."""
        return np.array([path is not None for path in self.paths[: self.steps]])

    @property
    def nbytes(self) -> int:
        """About how many bytes of memory these findings hold."""
        paths = [*self.paths, *self.halves, *self.associativity.merged.values()]
        arrays = self.transfer, self.table.swept, *self.divergences.values()
        weights = sum(rows_of(path).nnz for path in paths if path)
        examples = chain(*self.answers.worst.values()) if self.answers else ()
        pictures = sum(len(each.url) for example in examples for each in example.pictures)
        return 16 * weights + pictures + self.table.swept.nbytes + sum(a.nbytes for a in arrays)

    def over_sweep(self, matrix: Array) -> Array:
        """The (τ, τ) part of a matrix over slots, as a copy."""
        return matrix[: self.steps, : self.steps].copy()

    def matrix(self, divergence: Divergence) -> Array:
        """The invariance matrix, (τ, τ)."""
        if callable(divergence):
            return custom_matrix(divergence, self.paths[: self.steps])
        return self.over_sweep(self.divergences[divergence])

    @property
    def measure(self) -> str:
        """The name of the similarity measure that the views show."""
        return self.other_similarity[0] if self.other_similarity else "cka"

    def similarity(self) -> Array:
        """The matrix (τ, τ) of the similarity measure that the views show."""
        return self.over_sweep(
            self.other_similarity[1] if self.other_similarity else self.cka_debiased
        )

    def sampling_variability(self, divergence: Divergence) -> float:
        """The divergence between the two halves' paths."""
        if not callable(divergence):
            return self.variability[divergence]
        halves = [half.weights for half in self.halves]
        return custom_value(divergence, *halves) if len(halves) == 2 else np.nan

    @cached_property
    def by_fragility(self) -> tuple[Array, Array]:
        """The scored images from the most fragile on, and each one's mildest flipping step.

        If the sweep has no identity, the mildest values are those that flip the fewest images.
        """
        if self.predictions is None:
            return by_fragility(self.table, self.info.axis)
        values, identity = self.info.values, self.info.identity
        flips = self.predictions.flipped.sum(1)
        return self.predictions.by_fragility(flips if identity is None else abs(values - identity))

    @property
    def fragile_examples(self) -> list[tuple[str, int]]:
        """The names of the most fragile images, each with the mildest step at which it is lost."""
        files = (self.predictions or self.answers).files if self.predictions or self.answers else ()  # type: ignore[union-attr]
        order, mildest = self.by_fragility
        return [
            (files[at], int(mildest[at]))
            for at in order[:_FRAGILE].tolist()
            if files and mildest[at] >= 0
        ]

    def check(
        self, max_drop: float, confidence: float, max_slice_drop: float | None = None
    ) -> Check:
        """Whether the model loses at most `max_drop` at every value, as `Result.check` says."""
        if (key := (max_drop, confidence, max_slice_drop)) not in self._checks:
            self._checks[key] = self._check(*key)
        return self._checks[key]

    @cached_property
    def _checks(self) -> dict[tuple[float, float, float | None], Check]:
        return {}

    def _check(self, max_drop: float, confidence: float, max_slice_drop: float | None) -> Check:
        if self.evidence is None:
            nothing = np.full((self.steps, 2), np.nan)
            reason = "There is no head, and no image is held out. Raise holdout."
            return Check("inconclusive", reason, None, None, nothing[:, 0], nothing)
        evidence = self.evidence.at_confidence(confidence).at_limits(max_drop=max_drop)
        if max_slice_drop is not None and evidence.slices:
            evidence = evidence.at_limits(max_slice_drop=max_slice_drop)
        return conclude(evidence, self.task.opening, self.obstacle(max_drop))

    @property
    def is_scored(self) -> bool:
        """Whether any image has a score."""
        return len(self.table) > 0

    @property
    def classifies(self) -> bool:
        """Whether the scores are those of the `predictions`."""
        return self.task.name == "classification"

    def evidence_at(self, max_drop: float, confidence: float) -> Evidence:
        """What `check` goes by. The findings must be complete, and have scores."""
        evidence = self.check(max_drop, confidence)._evidence
        assert evidence is not None
        return evidence

    def obstacle(self, max_drop: float) -> str | None:
        """A sentence on why "within" would mean nothing at that limit; or None."""
        is_no_op = self.no_op[self.info.tested].all()
        return (
            NO_OP_REASON
            if is_no_op
            else self.task.obstacle or nothing_to_lose(self.table, max_drop)
        )

    @cached_property
    def losses(self) -> Array:
        """The mean score that is lost at each value, (τ,); NaN where it is unknown."""
        if not self.is_scored:
            return np.full(self.steps, np.nan)
        return np.where(self.done, self.table.mean(self.table.changes), np.nan)

    @cached_property
    def criteria(self) -> dict[Criterion, float]:
        """How much change each of the paper's criteria shows. They need the whole sweep."""
        reference, row = self.info.reference, (self.info.reference, slice(self.steps))
        transfer = self.transfer[-1]
        return {
            "response": float(self.divergences["response"][row].max()),
            "cosine": float(self.divergences["cosine"][row].max()),
            "transfer": float(1 - transfer[row].min() / (transfer[reference, reference] or np.nan)),
            "associativity": self.associativity.score("cosine", "magnitude"),
            "cka": float(1 - self.cka_debiased[row].min()),
        }

    @cached_property
    def worst_step(self) -> int:
        """The computed value at which the model loses the most. Ties go to the farthest one."""
        steps, reference = np.arange(self.steps), self.info.reference
        lost = np.nan_to_num(self.losses)
        apart = np.nan_to_num(self.divergences["response"][reference, : self.steps])
        return int(np.lexsort((steps, apart, lost, self.done & (steps != reference)))[-1])
