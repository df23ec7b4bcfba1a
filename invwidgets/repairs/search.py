"""The ways to repair a model: carries them out, scores them, and chooses among them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from torch import nn

from invwidgets.analysis.predictions import HEAD_DESCRIPTIONS
from invwidgets.data.sampling import effective_count
from invwidgets.metrics.behavior import Z_95, Behavior
from invwidgets.metrics.names import MERGES
from invwidgets.repairs.evaluation import Answers, Evaluation
from invwidgets.repairs.export import with_head
from invwidgets.repairs.finetune import FineTuneOptions, fine_tune
from invwidgets.repairs.gains import Gain, gains_of
from invwidgets.repairs.heads import HeadFitter, LinearHead, feature_costs
from invwidgets.repairs.inputs import RepairData, RepairInputs
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.sparse.path import SparsePath
from invwidgets.validation import Array

ACTIONS = ("select", "merge", "combine", "refit", "switch_off", "fine_tune")
PATH_ACTIONS = ("select", "merge", "combine")  # those that take a sparse layer from a path

_DEFAULT_MAX_DROP, _LEAST_GAIN = 0.03, 0.01


class OverBudgetError(ValueError):
    """No sparse layer is accurate enough. A widget has another cure than a function."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause} {cure}")
        self.cause = cause


@dataclass(frozen=True)
class Plan:
    """One way to repair a model; `repair` explains the fields. The defaults change nothing."""

    action: str = "switch_off"
    row: int = 0  # of the path, for the actions that have one
    merge: str = "magnitude"
    off: tuple[int, ...] = ()
    refit: bool = False  # whether the head is fitted anew without the features that are off
    tuning: int = -1  # which of the fine-tuned copies, by default the last

    @property
    def changes_nothing(self) -> bool:
        """Whether it keeps the model's head as it is."""
        return self.action == "switch_off" and not self.off

    @property
    def essentials(self) -> "Plan":
        """This plan without the choices that its action ignores. Equal ones give one model."""
        return Plan(
            self.action,
            row=self.row if self.action in PATH_ACTIONS else Plan.row,
            merge=self.merge if self.action == "merge" else Plan.merge,
            off=self.off,
            refit=self.refit and bool(self.off),
            tuning=self.tuning if self.action == "fine_tune" else Plan.tuning,
        )

    def __str__(self) -> str:
        if self.changes_nothing:
            return "no change"
        head = {
            "select": f"the untransformed images' layer at λ {self.row + 1}",
            "merge": f"the layers merged by {self.merge} at λ {self.row + 1}",
            "combine": f"the combined layer at λ {self.row + 1}",
            "refit": "a dense head fitted across the sweep",
            "switch_off": "a refitted head" if self.refit else "the old head",
            "fine_tune": "a fine-tuned copy",
        }[self.action]
        if not self.off:
            return head
        return f"{head} less {len(self.off)} {'feature' if len(self.off) == 1 else 'features'}"


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanScore:
    """How a plan does on the validation images."""

    plan: Plan
    table: ScoreTable
    features_used: int

    @property
    def accuracy(self) -> float:
        """On the untransformed images."""
        return self.table.reference_score

    @cached_property
    def worst_accuracy(self) -> float:
        """At the value where it is lowest."""
        return float(self.table.at_worst_value.mean())


class FineTuned(NamedTuple):
    """A fine-tuned copy of the model."""

    model: nn.Module
    codes: Array  # (outputs,): the class that each stands for
    answers: Answers


class RepairSearch:
    """Carries out plans on one repair's data. It chooses on validation images, and never on test.

    Attributes:
        fine_tuned: The outcome of each `fine_tune` so far.
    """

    def __init__(
        self,
        inputs: RepairInputs,
        check_cancelled: CancelCheck,
        on_value: Callable[[int, int], None],
    ) -> None:
        """Read the features. `on_value` gets the work done, counted in the sweep's steps."""
        steps = len(inputs.sweep)
        # The test images are taken to be half of the work.
        self.data = data = RepairData(
            inputs, check_cancelled, lambda done, _: on_value(done // 2, steps)
        )
        self.test = Evaluation(
            data,
            check_cancelled,
            lambda done, total: on_value((steps + steps * done // total) // 2, steps),
        )
        self.heads = HeadFitter(data)
        self._validation_features = data.features[:, data.validation]
        self.fine_tuned: list[FineTuned] = []
        self._answers_of_a_head = lru_cache(4)(self._answers_of)
        self.gains = lru_cache(2)(self._gains_of)

    @cached_property
    def costs(self) -> Array:
        """Each feature's part (d,) in the accuracy that the original head loses."""
        return feature_costs(self.heads.original, self.data)

    @cached_property
    def ranked(self) -> list[int]:
        """The features, from the costliest on."""
        return np.argsort(-self.costs, kind="stable").tolist()

    @cached_property
    def before(self) -> Behavior:
        """The original head's accuracy and flips on the test images."""
        source = "a sparse layer standing in for the head"
        if self.data.head:
            source = HEAD_DESCRIPTIONS["own"]
        return replace(self.behavior(Plan()), source=source)

    @property
    def can_switch_off(self) -> bool:
        """Whether the original's head reads the features directly, so that some can be off."""
        return self.data.head is None or self.heads.own is not None

    def features_off(self, off: int | tuple[int, ...]) -> tuple[int, ...]:
        """The features `off` in order, or for a count that many of the costliest."""
        return tuple(sorted(self.ranked[:off] if isinstance(off, int) else off))

    def path(self, plan: Plan) -> SparsePath:
        """The path from which a plan with one of the `PATH_ACTIONS` takes its head."""
        kind = plan.merge if plan.action == "merge" else plan.action
        return self.heads.path(kind, plan.off if plan.refit else ())

    def head(self, plan: Plan) -> LinearHead | None:
        """The plan's head; None where the model's own stays, which need not be linear."""
        heads = self.heads
        if plan.action == "fine_tune" or (plan.changes_nothing and self.data.head):
            return None
        if plan.action in PATH_ACTIONS:
            head = heads.sparse_head(self.path(plan), plan.row)
        elif plan.action == "refit" or (plan.refit and plan.off):
            head = heads.dense_head(plan.off if plan.refit else ())
        elif self.can_switch_off:
            head = heads.original
        else:
            raise ValueError(
                f"The features are {self.data.info.layer}, and the model's head does not read them "
                "directly, so none can be switched off in it. Analyze the default layer, or choose "
                "a new head."
            )
        return head.without(plan.off, heads.means)

    def features_used(self, plan: Plan) -> int:
        """How many features the plan's head reads."""
        head = None if plan.action == "fine_tune" else self.head(plan) or self.heads.own
        return head.features_used if head else self.data.info.width

    def behavior(self, plan: Plan) -> Behavior:
        """The plan's accuracy and flips on the test images."""
        return self.test.behavior(str(plan), self._answers(plan))

    def _gains_of(self, plan: Plan) -> tuple[Gain, ...]:
        """What the plan gains and costs on the test images, against the original."""
        answers = self._answers(Plan()), self._answers(plan)
        return gains_of(self.test, *answers, self.data.info.class_names)

    def model(self, plan: Plan) -> tuple[nn.Module, Array]:
        """A new module that carries out `plan`, and the class of each of its outputs."""
        if plan.action == "fine_tune":
            model, codes, _ = self.fine_tuned[plan.tuning]
            return copy.deepcopy(model), codes
        return with_head(self.data, self.head(plan), in_place=self.heads.own is not None)

    def check_can_fine_tune(self) -> None:
        """Refuse a model that has nothing to train."""
        original = self.data.inputs.study.model.call
        if not isinstance(original, nn.Module) or next(original.parameters(), None) is None:
            raise ValueError("Fine-tuning needs a torch module with weights. Try a new head.")

    def fine_tune(
        self, options: FineTuneOptions, check_cancelled: CancelCheck
    ) -> Iterator[tuple[int, int]]:
        """Train a copy and add it to `fine_tuned`, yielding the steps done and their number."""
        self.check_can_fine_tune()
        model, codes = self.model(Plan() if self.data.head else Plan("refit"))
        yield from fine_tune(model, codes, self.data, options, check_cancelled)
        answers = self.test.of_model(model, codes, check_cancelled)
        self.fine_tuned.append(FineTuned(model, codes, answers))

    def score(self, plan: Plan) -> PlanScore:
        """How a plan with a linear head does on the validation images."""
        data, task = self.data, self.data.inputs.task
        sample = data.sample.part(data.validation)
        if head := self.head(plan):
            predicted = head.answers(self._validation_features, sample.codes, task)
        else:
            assert data.own_predictions is not None
            predicted = data.own_predictions[:, data.validation]
        scores = task.scores(predicted, sample.codes)
        reference, swept = scores[data.info.reference], scores[: data.steps]
        table = ScoreTable(reference=reference, swept=swept, groups=sample.groups)
        return PlanScore(plan=plan, table=table, features_used=self.features_used(plan))

    def best_row(self, plan: Plan, max_features: int | None, max_drop: float | None) -> Plan:
        """`plan` at its path's best row within `max_features`; with `max_drop`, the sparsest."""
        scores = [each for each in self._row_scores(plan) if each.features_used]
        small = [each for each in scores if _within(each, max_features)]
        if not small:
            fewest = f"the sparsest uses {scores[0].features_used}" if scores else "all are empty"
            raise ValueError(f"No layer has that few features: {fewest}. Raise max_features.")
        if max_drop is None:
            return max(small, key=lambda each: each.worst_accuracy).plan
        accurate = [each for each in small if self._drop(each) <= max_drop + 1e-9]
        if not accurate:
            budgets = "max_drop or max_features" if max_features else "max_drop"
            raise OverBudgetError(
                f"No layer loses at most {100 * max_drop:g} points: the best loses "
                f"{100 * min(map(self._drop, small)):.1f}.",
                f"Raise {budgets}.",
            )
        return min(accurate, key=lambda each: each.features_used).plan

    def recommend(
        self, max_features: int | None = None, max_drop: float | None = None
    ) -> tuple[Plan, list[PlanScore]]:
        """The new head that helps most, or else no change; and the best plan of each kind."""
        allowed = (_DEFAULT_MAX_DROP if max_drop is None else max_drop) + 1e-9

        def in_budget(score: PlanScore) -> bool:
            return self._drop(score) <= allowed and _within(score, max_features)

        def merit(score: PlanScore) -> tuple[bool, float]:
            return in_budget(score), score.worst_accuracy

        width = self.data.info.width
        counts = [2**power for power in range(width.bit_length()) if 2**power <= width / 2]
        kinds = [
            self._row_scores(Plan("select")),
            *(self._row_scores(Plan("merge", merge=merge)) for merge in MERGES),
            self._row_scores(Plan("combine")),
            [self.score(Plan("refit"))],
        ]
        if self.can_switch_off:
            kinds.append([self.score(Plan(off=self.features_off(n))) for n in counts or [1]])
        best = [max(scores, key=merit) for scores in kinds]
        winner = max(best, key=merit)
        helps = in_budget(winner) and self._gains(winner)
        return winner.plan if helps else Plan(), [self._unchanged, *best]

    @cached_property
    def _unchanged(self) -> PlanScore:
        return self.score(Plan())

    def _drop(self, score: PlanScore) -> float:
        """The accuracy that a plan loses on the untransformed images."""
        return self._unchanged.accuracy - score.accuracy

    def _row_scores(self, plan: Plan) -> list[PlanScore]:
        return [self.score(replace(plan, row=row)) for row in range(len(self.heads.lambdas))]

    def _gains(self, score: PlanScore) -> bool:
        """Whether its worst accuracy is higher by a point, and by more than luck would give."""
        change = score.table.at_worst_value - self._unchanged.table.at_worst_value
        error = change.std() / np.sqrt(effective_count(score.table.groups))
        return bool(change.mean() >= max(_LEAST_GAIN, Z_95 * error))

    def _answers(self, plan: Plan) -> Answers:
        if plan.action == "fine_tune":
            return self.fine_tuned[plan.tuning].answers
        return self._answers_of_a_head(plan.essentials)

    def _answers_of(self, plan: Plan) -> Answers:
        if head := self.head(plan):
            return self.test.of_head(head)
        assert self.test.own is not None
        return self.test.own


def _within(score: PlanScore, max_features: int | None) -> bool:
    return max_features is None or score.features_used <= max_features
