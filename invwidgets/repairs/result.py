"""What a repair returns, and its pictures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from invwidgets.metrics.behavior import Behavior
from invwidgets.repairs.search import Plan, RepairSearch, Trial
from invwidgets.transforms.sweep import Axis
from invwidgets.validation import Array
from invwidgets.views.cards import Card, CurvesCard, Steps, TableCard
from invwidgets.views.mpl import draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NOTHING_HELPS = (
    "No new head clearly helps at the worst value within the budgets, so the model is unchanged."
)


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A repaired model, and how it does on images that it was neither fitted nor chosen on.

    Attributes:
        model: A new module in evaluation mode, which takes what the original takes.
        classes: The class that each of its outputs stands for.
        action: What was done; "none" if nothing was.
        summary: The same in a few sentences, with the figures.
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
    _tried: list[dict[str, Any]] = field(default_factory=list)

    def tried(self) -> DataFrame:
        """What the automatic mode tried: the best of each kind, on the images that it chose on."""
        import pandas as pd

        return pd.DataFrame(
            self._tried, columns=["option", "accuracy", "worst_accuracy", "features"]
        )

    def plot(self) -> Figure:
        """Before and after, side by side."""
        return draw(comparison(self._axis, self.before, self.after, self.features, self.summary))

    def __repr__(self) -> str:
        return self.summary


def outcome(shop: RepairSearch, plan: Plan, trials: list[Trial] | None = None) -> Repair:
    """Carry out `plan`. `trials` are those of a recommendation."""
    material, after = shop.material, shop.behavior(plan)
    model, codes = shop.model(plan)
    vars(model)["__name__"] = f"{material.info.model} (repaired)"
    head = material.source.head
    names = head.names if head and head.comparable else material.info.class_names
    return Repair(
        # torch.export cannot save weights that lie channels last without a warning.
        model.to(material.brief.home, memory_format=torch.contiguous_format),  # type: ignore[call-overload]
        tuple(names[code] for code in codes),
        "none" if plan.idle else plan.action,
        summary(plan, shop.before, after, trials is not None),
        shop.before,
        after,
        (shop.used(Plan()), shop.used(plan)),
        () if plan.action == "fine_tune" else plan.off,
        material.sample.indices[material.reporting],
        material.info.axis,
        [
            {
                "option": str(t.plan),
                "accuracy": t.plain,
                "worst_accuracy": t.worst,
                "features": t.used,
            }
            for t in trials or ()
        ],
    )


def summary(plan: Plan, before: Behavior, after: Behavior, recommended: bool) -> str:
    """What `plan` does, in words."""
    worst, plain = before.accuracy.min(), before.reference_accuracy
    if plan.idle:
        lead = f"{_NOTHING_HELPS} " if recommended else ""
        advice = " Fine-tuning may help." if recommended and worst < 0.95 * plain else ""
        return (
            f"{lead}On {before.count:,} held-out images, {before.source} scores {plain:.1%} "
            f"untransformed and {worst:.1%} at worst.{advice}"
        )
    no_gain = " It does not help." * bool(after.accuracy.min() <= worst)
    return (
        f"{'Recommended: ' if recommended else 'With '}{plan}{'. On' if recommended else ', on'} "
        f"{before.count:,} held-out images, accuracy goes from {worst:.1%} to "
        f"{after.accuracy.min():.1%} at worst, and from {plain:.1%} to "
        f"{after.reference_accuracy:.1%} untransformed.{no_gain}"
    )


def comparison(
    axis: Axis, before: Behavior, after: Behavior, features: tuple[int, int], words: str
) -> list[Card]:
    """Accuracy, flips and a table."""
    sides, steps = (after, before), Steps.of(axis)
    accuracy = [np.column_stack([each.accuracy, each.accuracy_interval]) for each in sides]
    flips = [np.column_stack([each.flip_rate, each.flip_interval]) for each in sides]
    # Set by the original, so that the axes hold still while one tries things.
    low = 0.2 * np.floor(min(accuracy[1].min() - 0.05, accuracy[0].min()) / 0.2)
    high = 0.2 * np.ceil(max(flips[1].max() + 0.05, flips[0].max()) / 0.2)
    shared: dict[str, Any] = {"names": ["after", "before"], "steps": steps, "label": "images (%)"}
    shared["step"] = int(before.accuracy.argmin())
    bands = f"The bands are 95 % intervals from {before.count:,} images, on which no repair is"
    rates = {
        "accuracy, untransformed": [before.reference_accuracy, after.reference_accuracy],
        "accuracy at worst": [before.accuracy.min(), after.accuracy.min()],
        "flips at worst": [before.flip_rate.max(), after.flip_rate.max()],
    }
    return [
        CurvesCard(
            name="accuracy",
            title="Accuracy",
            subtitle=f"Before: {before.source}",
            help=f"A good repair lifts the ends, and keeps the middle. {bands} fitted or chosen.",
            curves=accuracy,
            range=(float(max(0, low)), 1),
            **shared,
        ),
        CurvesCard(
            name="flips",
            title="Flip rate",
            subtitle="Against the untransformed images",
            help=f"The share of predictions that change. {bands} fitted or chosen.",
            curves=flips,
            range=(0, float(min(1, high))),
            **shared,
        ),
        TableCard(
            name="outcome",
            title="Before and after",
            help="Choosing among many repairs by these very figures makes the winner look a little "
            "better than it is. The recommendation chooses on other images.",
            notes=[words],
            header=["", "before", "after"],
            rows=[
                *([name, *(f"{rate:.1%}" for rate in pair)] for name, pair in rates.items()),
                ["features used", *(f"{count:,}" for count in features)],
            ],
        ),
    ]
