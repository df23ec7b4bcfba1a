"""The repairs of a classifier: carries them out, scores them, and chooses among them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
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
from invwidgets.repairs.features import RepairData
from invwidgets.repairs.finetune import FineTuneOptions, fine_tune
from invwidgets.repairs.gains import Gain, calibration, gains_of
from invwidgets.repairs.heads import HeadFitter, LinearHead, feature_costs
from invwidgets.repairs.inputs import RepairInputs
from invwidgets.repairs.plans import (
    DEFAULT_MAX_DROP,
    LEAST_GAIN,
    PATH_ACTIONS,
    Plan,
    PlanScore,
    Search,
)
from invwidgets.repairs.training import of_a_classifier
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.sparse.path import SparsePath
from invwidgets.validation import Array

# Another head replaces the refit only if it is ahead by this many standard errors. It is the best
# of a hundred, so the usual two would often be luck.
_CLEARLY = 3


class OverBudgetError(ValueError):
    """No sparse layer is accurate enough. A widget has another cure than a function."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause} {cure}")
        self.cause = cause


class FineTuned(NamedTuple):
    """A fine-tuned copy of the model."""

    model: nn.Module
    codes: Array  # (outputs,): the class that each stands for
    answers: Answers


class RepairSearch(Search):
    """The search for a classifier. It chooses on validation images, and never on test."""

    fine_tuned: list[FineTuned]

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
        self.inputs, self.reader, self.fine_tuned = inputs, data.reader, []
        self.keeps_the_original = data.head is not None
        self.indices, self.groups, self.notes = self.test.indices, self.test.groups, self.test.notes
        if (top_k := inputs.task.top_k) > 1:
            self.notes += (
                f"Accuracy and confidence are those of the best {top_k} classes together.",
            )
        self._answers_of_a_head = lru_cache(4)(self._answers_of)
        self._gains = lru_cache(2)(self._gains_of)

    @property
    def seen(self) -> Array:
        return self.data.seen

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

    def gains(self, plan: Plan) -> tuple[Gain, ...]:
        return self._gains(plan)

    def _gains_of(self, plan: Plan) -> tuple[Gain, ...]:
        before, after, test = self._answers(Plan()), self._answers(plan), self.test
        classes = {
            self.data.info.class_names[code]: [
                each.tables[0].part(test.truth == code) for each in (before, after)
            ]
            for code in np.unique(test.truth)
        }
        others = calibration(
            test.groups, before.tables[0], before.confidence, after.tables[0], after.confidence
        )
        return gains_of(test.conditions, before.tables, after.tables, classes, others)

    def model(self, plan: Plan) -> tuple[nn.Module, tuple[str, ...]]:
        (model, codes), data = self._module(plan), self.data
        names = data.head.names if data.head else data.info.class_names
        return model, tuple(names[code] for code in codes)

    def _module(self, plan: Plan) -> tuple[nn.Module, Array]:
        """A new module that carries out `plan`, and the class of each of its outputs."""
        if plan.action == "fine_tune":
            model, codes, _ = self.fine_tuned[plan.tuning]
            return copy.deepcopy(model), codes
        return with_head(self.data, self.head(plan), in_place=self.heads.own is not None)

    def fine_tune(
        self, options: FineTuneOptions, check_cancelled: CancelCheck
    ) -> Iterator[tuple[int, int]]:
        self.check_can_fine_tune()
        model, codes = self._module(Plan() if self.data.head else Plan("refit"))
        training = of_a_classifier(model, codes, self.data, check_cancelled)
        yield from fine_tune(model, training, options, self.inputs.precision, check_cancelled)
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
        """The refit, unless another head is clearly better, and no change if none clearly helps."""
        allowed = (DEFAULT_MAX_DROP if max_drop is None else max_drop) + 1e-9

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
            [refit := self.score(Plan("refit"))],
        ]
        if self.can_switch_off:
            kinds.append([self.score(Plan(off=self.features_off(n))) for n in counts or [1]])
        best = [max(scores, key=merit) for scores in kinds]
        winner = max(best, key=merit)
        if _within(refit, max_features):
            # Where the refit costs too much untransformed, it is there that another must be better.
            ours, theirs = (
                each.table.at_worst_value if in_budget(refit) else each.table.reference
                for each in (winner, refit)
            )
            winner = winner if _is_ahead(ours - theirs, refit.table.groups, _CLEARLY) else refit
        gain = winner.table.at_worst_value - self._unchanged.table.at_worst_value
        helps = in_budget(winner) and _is_ahead(gain, winner.table.groups, Z_95)
        return winner.plan if helps else Plan(), [self._unchanged, *best]

    @cached_property
    def _unchanged(self) -> PlanScore:
        return self.score(Plan())

    def _drop(self, score: PlanScore) -> float:
        """The accuracy that a plan loses on the untransformed images."""
        return self._unchanged.accuracy - score.accuracy

    def _row_scores(self, plan: Plan) -> list[PlanScore]:
        return [self.score(replace(plan, row=row)) for row in range(len(self.heads.lambdas))]

    def _answers(self, plan: Plan) -> Answers:
        if plan.action == "fine_tune":
            return self.fine_tuned[plan.tuning].answers
        return self._answers_of_a_head(plan.essentials)

    def _answers_of(self, plan: Plan) -> Answers:
        if head := self.head(plan):
            return self.test.of_head(head)
        assert self.test.own is not None
        return self.test.own


def _is_ahead(gains: Array, groups: Array, errors: float) -> bool:
    """Whether the images' mean gain is a point, and that many standard `errors`."""
    error = gains.std() / np.sqrt(effective_count(groups))
    return bool(gains.mean() >= max(LEAST_GAIN, errors * error))


def _within(score: PlanScore, max_features: int | None) -> bool:
    return max_features is None or score.features_used <= max_features
