"""Carries out plans, and chooses among them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import nn

from invwidgets.analysis.head import OWN_HEAD
from invwidgets.analysis.schedule import Pause, carry_on
from invwidgets.checks import Array
from invwidgets.measures.behavior import Z_95, Behavior, effective_count
from invwidgets.measures.names import MERGES
from invwidgets.repairs import tuning
from invwidgets.repairs.export import with_head
from invwidgets.repairs.heads import Heads, LinearHead
from invwidgets.repairs.material import Material
from invwidgets.repairs.plans import ON_A_PATH, Plan
from invwidgets.repairs.ranking import costs

USUAL_DROP = 0.03
_LEAST_GAIN = 0.01


@dataclass(frozen=True, eq=False)
class Trial:
    """A plan on the choosing images."""

    plan: Plan
    right: Array  # (slots, images)
    plain: float  # the accuracy on the untransformed images
    worst: float
    used: int


class Shop:
    """It needs `material` read."""

    def __init__(self, material: Material) -> None:
        self.material, self.heads = material, Heads(material)
        self._choosing = material.features[:, material.choosing]
        self._reporting = material.features[:, material.reporting]
        self.tuned: tuple[nn.Module, Array, Array] | None = None  # its classes, its predictions

    @cached_property
    def costs(self) -> Array:
        """Of each feature, to the model's own head or its stand-in."""
        return costs(self.heads.base, self.material)

    @cached_property
    def ranked(self) -> list[int]:
        """The features, from the costliest on."""
        return np.argsort(-self.costs, kind="stable").tolist()

    @cached_property
    def before(self) -> Behavior:
        """On the reporting images."""
        source = (
            "a sparse layer standing in for the head" if self.material.own is None else OWN_HEAD
        )
        return replace(self.behavior(Plan()), source=source)

    def head(self, plan: Plan) -> LinearHead | None:
        """None where the model's own head stays, which need not be linear."""
        heads = self.heads
        if plan.action == "fine_tune" or (plan.idle and self.material.own is not None):
            return None
        if plan.action in ON_A_PATH:
            head = heads.layer(heads.path(*plan.path), plan.row)
        elif plan.action == "refit" or (plan.refit and plan.off):
            head = heads.refit(plan.off if plan.refit else ())
        else:
            head = heads.base
        return head.without(plan.off, heads.means)

    def used(self, plan: Plan) -> int:
        """How many features its head reads."""
        head = self.head(plan) or self.heads.own
        return head.used if head and plan.action != "fine_tune" else self.material.subject.width

    def behavior(self, plan: Plan) -> Behavior:
        """On the reporting images."""
        if plan.action == "fine_tune":
            assert self.tuned is not None
            predicted = self.tuned[2]
        else:
            predicted = self._predicted(plan, choosing=False)
        return self.material.behavior(str(plan), predicted, self.material.reporting)

    def model(self, plan: Plan) -> tuple[nn.Module, Array]:
        """A new module, and the class of each of its outputs."""
        if plan.action == "fine_tune":
            assert self.tuned is not None
            return copy.deepcopy(self.tuned[0]), self.tuned[1]
        return with_head(self.material, self.head(plan), self.heads.own is not None)

    def fine_tune(self, settings: tuning.Tuning, pause: Pause) -> Iterator[tuple[int, int]]:
        """Set `tuned`, yielding the steps done and their number."""
        material = self.material
        call = material.brief.model.call
        if not isinstance(call, nn.Module) or next(call.parameters(), None) is None:
            raise ValueError("Fine-tuning needs a torch module with weights. Try a new head.")
        model, codes = self.model(Plan("refit") if material.own is None else Plan())
        yield from tuning.fine_tune(model, codes, material, settings, pause)
        self.tuned = (
            model,
            codes,
            tuning.predictions(model, codes, material, material.reporting, pause),
        )

    def trial(self, plan: Plan) -> Trial:
        """Try a head."""
        material = self.material
        right = self._predicted(plan, choosing=True) == material.sample.codes[material.choosing]
        accuracy = right.mean(1)
        plain, worst = (
            accuracy[material.subject.reference],
            accuracy[: len(material.subject.values)].min(),
        )
        return Trial(plan, right, float(plain), float(worst), self.used(plan))

    def on_path(self, plan: Plan, max_features: int | None, max_drop: float | None) -> Plan:
        """`plan` at its best row within `max_features`; with `max_drop`, at the sparsest."""
        trials = [each for each in self._rows(plan) if each.used]
        fitting = [each for each in trials if each.used <= (max_features or each.used)]
        if not fitting:
            fewest = f"the sparsest uses {trials[0].used}" if trials else "all are empty"
            raise ValueError(f"No layer has that few features: {fewest}. Raise max_features.")
        if max_drop is None:
            return max(fitting, key=lambda each: each.worst).plan
        drops = [self._original.plain - each.plain for each in fitting]
        within = [
            each for each, drop in zip(fitting, drops, strict=True) if drop <= max_drop + 1e-9
        ]
        if not within:
            raise ValueError(
                f"No layer loses at most {100 * max_drop:g} points: the best loses "
                f"{100 * min(drops):.1f}. Raise max_drop{' or max_features' * bool(max_features)}."
            )
        return min(within, key=lambda each: each.used).plan

    def recommend(
        self,
        max_features: int | None = None,
        max_drop: float | None = None,
        pause: Pause = carry_on,
    ) -> tuple[Plan, list[Trial]]:
        """The cheap option that helps the most, or the idle plan; and the best of each kind."""
        floor = self._original.plain - (USUAL_DROP if max_drop is None else max_drop) - 1e-9

        def merit(trial: Trial) -> tuple[bool, float]:
            return trial.plain >= floor and trial.used <= (max_features or trial.used), trial.worst

        width = self.material.subject.width
        counts = [2**power for power in range(width.bit_length()) if 2**power <= width / 2]
        kinds = [
            self._rows(Plan("select")),
            *(self._rows(Plan("merge", merge=merge)) for merge in MERGES),
            self._rows(Plan("combine")),
            map(self.trial, [Plan("refit")]),
            (self.trial(Plan(off=tuple(sorted(self.ranked[:count])))) for count in counts or [1]),
        ]
        best = []
        for trials in kinds:
            pause()
            best.append(max(trials, key=merit))
        winner = max(best, key=merit)
        helps = merit(winner)[0] and self._gains(winner)
        return winner.plan if helps else Plan(), [self._original, *best]

    @cached_property
    def _original(self) -> Trial:
        return self.trial(Plan())

    def _rows(self, plan: Plan) -> Iterator[Trial]:
        return (self.trial(replace(plan, row=row)) for row in range(len(self.heads.lambdas)))

    def _gains(self, trial: Trial) -> bool:
        """Whether its worst accuracy is higher by a point, and by more than luck would give."""
        steps, groups = len(self.material.subject.values), self.material.sample.groups
        after, before = (
            each.right[each.right[:steps].mean(1).argmin()] for each in (trial, self._original)
        )
        change = after.astype(float) - before
        error = change.std() / np.sqrt(effective_count(change, groups[self.material.choosing]))
        return bool(change.mean() >= max(_LEAST_GAIN, Z_95 * error))

    def _predicted(self, plan: Plan, choosing: bool) -> Array:
        material = self.material
        if head := self.head(plan):
            return head.predict(self._choosing if choosing else self._reporting)
        assert material.own is not None
        return material.own[:, material.choosing if choosing else material.reporting]
