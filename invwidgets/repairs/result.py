"""What a repair returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import nn

from invwidgets.metrics.behavior import Behavior
from invwidgets.repairs.cards import before_and_after
from invwidgets.repairs.search import Plan, PlanScore, RepairSearch
from invwidgets.transforms.sweep import Axis
from invwidgets.validation import Array
from invwidgets.views.mpl import draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NOTHING_HELPS = (
    "No new head clearly helps at the worst value within the budgets, so the model is unchanged."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Repair:
    """A repaired model, and how it does on images that it was neither fitted nor chosen on.

    Attributes:
        model: A new module in evaluation mode, which takes what the original takes.
        classes: The class that each of its outputs stands for.
        action: What was done; "none" if nothing was.
        summary: What was done in a few sentences, with the figures.
        before, after: The accuracy and flip rate along the sweep, with 95 % intervals.
        features: How many features the head reads, before and after.
        off: The features that are switched off.
        indices: The positions in the data of the images behind `before` and `after`.
    """

    model: nn.Module
    classes: tuple[str, ...]
    action: str
    summary: str
    before: Behavior
    after: Behavior
    features: tuple[int, int]
    off: tuple[int, ...]
    indices: Array
    _axis: Axis
    _tried: tuple[PlanScore, ...]

    def tried(self) -> DataFrame:
        """What the automatic mode tried: the best of each kind, on the images that it chose on."""
        import pandas as pd

        rows = [
            (str(each.plan), each.accuracy, each.worst_accuracy, each.features_used)
            for each in self._tried
        ]
        return pd.DataFrame(rows, columns=["option", "accuracy", "worst_accuracy", "features"])

    def plot(self) -> Figure:
        """Before and after, side by side."""
        return draw(
            before_and_after(self._axis, self.before, self.after, self.features, self.summary)
        )

    def __repr__(self) -> str:
        return self.summary


def carry_out(search: RepairSearch, plan: Plan, tried: list[PlanScore] | None = None) -> Repair:
    """The repair that `plan` gives. `tried` holds the scores behind it, if it was recommended."""
    data, after = search.data, search.behavior(plan)
    model, codes = search.model(plan)
    vars(model)["__name__"] = f"{data.info.model} (repaired)"  # What an analysis will call it.
    # torch.export cannot save weights that lie channels last without a warning.
    model.to(data.inputs.original_device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    names = data.head.names if data.head else data.info.class_names
    return Repair(
        model=model,
        classes=tuple(names[code] for code in codes),
        action="none" if plan.changes_nothing else plan.action,
        summary=summarize(plan, search.before, after, recommended=tried is not None),
        before=search.before,
        after=after,
        features=(search.features_used(Plan()), search.features_used(plan)),
        off=() if plan.action == "fine_tune" else plan.off,
        indices=data.sample.indices[data.test],
        _axis=data.info.axis,
        _tried=tuple(tried or ()),
    )


def summarize(plan: Plan, before: Behavior, after: Behavior, recommended: bool) -> str:
    """What `plan` does to the accuracy, in a few sentences."""
    worst, untransformed = before.accuracy.min(), before.reference_accuracy
    images = f"{before.count:,} held-out images"
    if plan.changes_nothing:
        scores = (
            f"On {images}, {before.source} scores {untransformed:.1%} untransformed and "
            f"{worst:.1%} at worst."
        )
        if not recommended:
            return scores
        advice = " Fine-tuning may help." if worst < 0.95 * untransformed else ""
        return f"{_NOTHING_HELPS} {scores}{advice}"
    opening = f"Recommended: {plan}. On" if recommended else f"With {plan}, on"
    no_gain = " It does not help." if after.accuracy.min() <= worst else ""
    return (
        f"{opening} {images}, accuracy goes from {worst:.1%} to {after.accuracy.min():.1%} at "
        f"worst, and from {untransformed:.1%} to {after.reference_accuracy:.1%} untransformed."
        f"{no_gain}"
    )
