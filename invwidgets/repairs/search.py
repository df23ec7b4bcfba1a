"""One way to repair a model."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import nn

from invwidgets.analysis.class_mapping import OWN_HEAD
from invwidgets.metrics.behavior import Z_95, Behavior, effective_count
from invwidgets.metrics.names import MERGES
from invwidgets.repairs import finetune
from invwidgets.repairs.export import with_head
from invwidgets.repairs.heads import Heads, LinearHead, costs
from invwidgets.repairs.inputs import RepairData
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.validation import Array

ACTIONS = ("select", "merge", "combine", "refit", "switch_off", "fine_tune")
ON_A_PATH = ("select", "merge", "combine")


@dataclass(frozen=True)
class Plan:
    """With the defaults, nothing is changed."""

    action: str = "switch_off"
    row: int = 0  # of the path, for the actions that have one
    merge: str = "magnitude"
    off: tuple[int, ...] = ()
    refit: bool = False  # whether the head is fitted anew without the features that are off

    @property
    def idle(self) -> bool:
        """Whether it keeps the model's head as it is."""
        return self.action == "switch_off" and not self.off

    @property
    def path(self) -> tuple[str, tuple[int, ...]]:
        """What `Heads.path` takes."""
        kind = {"merge": self.merge, "select": "select"}.get(self.action, "combine")
        return kind, self.off if self.refit else ()

    def __str__(self) -> str:
        if self.idle:
            return "no change"
        head = {
            "select": f"the untransformed images' layer at λ {self.row + 1}",
            "merge": f"the layers merged by {self.merge} at λ {self.row + 1}",
            "combine": f"the combined layer at λ {self.row + 1}",
            "refit": "a dense head fitted across the sweep",
            "switch_off": "a refitted head" if self.refit else "the old head",
            "fine_tune": "a fine-tuned copy",
        }[self.action]
        if not self.off or self.action == "fine_tune":
            return head
        count = f"{len(self.off)} feature{'s' * (len(self.off) != 1)}"
        return f"{head} less {count}"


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


class RepairSearch:
    """It needs `material` read."""

    def __init__(self, material: RepairData) -> None:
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
        return head.used if head and plan.action != "fine_tune" else self.material.info.width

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

    def fine_tune(
        self, settings: finetune.Tuning, check_cancelled: CancelCheck
    ) -> Iterator[tuple[int, int]]:
        """Set `tuned`, yielding the steps done and their number."""
        material = self.material
        call = material.brief.model.call
        if not isinstance(call, nn.Module) or next(call.parameters(), None) is None:
            raise ValueError("Fine-tuning needs a torch module with weights. Try a new head.")
        model, codes = self.model(Plan("refit") if material.own is None else Plan())
        yield from finetune.fine_tune(model, codes, material, settings, check_cancelled)
        self.tuned = (
            model,
            codes,
            finetune.predictions(model, codes, material, material.reporting, check_cancelled),
        )

    def trial(self, plan: Plan) -> Trial:
        """Try a head."""
        material = self.material
        right = self._predicted(plan, choosing=True) == material.sample.codes[material.choosing]
        accuracy = right.mean(1)
        plain, worst = (
            accuracy[material.info.reference],
            accuracy[: len(material.info.values)].min(),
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
        check_cancelled: CancelCheck = never_cancelled,
    ) -> tuple[Plan, list[Trial]]:
        """The cheap option that helps the most, or the idle plan; and the best of each kind."""
        floor = self._original.plain - (USUAL_DROP if max_drop is None else max_drop) - 1e-9

        def merit(trial: Trial) -> tuple[bool, float]:
            return trial.plain >= floor and trial.used <= (max_features or trial.used), trial.worst

        width = self.material.info.width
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
            check_cancelled()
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
        steps, groups = len(self.material.info.values), self.material.sample.groups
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
