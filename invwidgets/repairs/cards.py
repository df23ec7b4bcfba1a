"""The cards of a repair: before and after, the costliest features, and the path of heads."""

from dataclasses import replace
from typing import Any

import numpy as np

from invwidgets.metrics.behavior import Behavior
from invwidgets.repairs.gains import Gain, label_of
from invwidgets.repairs.heads import classes_served
from invwidgets.repairs.plans import PATH_ACTIONS, Plan
from invwidgets.repairs.search import RepairSearch
from invwidgets.views import scales
from invwidgets.views.cards import Card, CurvesCard, Steps, StripsCard, TableCard
from invwidgets.views.sparse_layers import MAX_COLUMNS

_LISTED = 40


def before_and_after(
    steps: Steps,
    before: Behavior,
    after: Behavior,
    features: tuple[int, int],
    gains: tuple[Gain, ...],
    summary: str = "",
) -> list[Card]:
    """The accuracy and flips before and after a repair, and a table of its `gains`."""
    sides = (after, before)
    accuracy = [np.column_stack([each.accuracy, each.accuracy_interval]) for each in sides]
    flips = [np.column_stack([each.flip_rate, each.flip_interval]) for each in sides]
    # Set by the original, so that the axes hold still while one tries things.
    low = 0.2 * np.floor(min(accuracy[1].min() - 0.05, accuracy[0].min()) / 0.2)
    top = float(0.2 * np.ceil(max(accuracy[1].max() + 0.05, accuracy[0].max()) / 0.2))
    high = 0.2 * np.ceil(max(flips[1].max() + 0.05, flips[0].max()) / 0.2)
    shared: dict[str, Any] = {"names": ["after", "before"], "steps": steps}
    score, classifies = before.score_name, any(gain.kind == "confidence" for gain in gains)
    change = "predictions that change" if classifies else "images whose score moves by 10 points"
    shared["step"] = int(before.accuracy.argmin())
    bands = f"The bands are 95 % intervals from {before.count:,} images, on which no repair is"
    others = [gain for gain in gains if gain.kind == "elsewhere"]
    listed = [gain for gain in gains if gain.kind != "elsewhere"]
    if sum(gain.kind in ("repaired", "other border") for gain in gains) == 1:
        listed = [gain for gain in listed if gain.kind != "repaired"]  # It is the worst again.
    if worst := min(others, key=lambda gain: gain.after - gain.before, default=None):
        listed.append(replace(worst, name=f"worst elsewhere, {worst.name}"))
    return [
        CurvesCard(
            name="accuracy",
            title="Accuracy" if classifies else score[0].upper() + score[1:],
            subtitle=f"Before: {before.source}"
            if classifies
            else "On images that no cure has seen",
            help=f"A good repair lifts the ends, and keeps the middle. {bands} fitted or chosen.",
            curves=accuracy,
            range=(float(max(0, low)), 1 if classifies else min(1, top)),
            label="images (%)" if classifies else "percent",
            **shared,
        ),
        CurvesCard(
            name="flips",
            title="Flip rate" if classifies else "Images that change",
            subtitle="Against the untransformed images",
            help=f"The share of {change}. {bands} fitted or chosen.",
            curves=flips,
            range=(0, float(min(1, high))),
            label="images (%)",
            **shared,
        ),
        TableCard(
            name="outcome",
            title="Before and after",
            help="Choosing among many repairs by these very figures makes the winner look a little "
            "better than it is. The recommendation chooses on other images.",
            notes=[summary] if summary else (),
            span=1.7,
            header=["", "before", "after", "points (95 %)"],
            rows=[
                *(
                    [label_of(g, score), f"{g.before:.1%}", f"{g.after:.1%}", g.in_words]
                    for g in listed
                ),
                [
                    "flips at worst" if classifies else "images that change, at worst",
                    *(f"{each.flip_rate.max():.1%}" for each in (before, after)),
                    "",
                ],
                *[["features used", *(f"{count:,}" for count in features), ""]] * classifies,
            ],
        ),
    ]


def listed_features(search: RepairSearch, plan: Plan, feature: int | None) -> list[int]:
    """The features in the table: the costliest, and any that are off or open."""
    wanted = {*search.ranked[:_LISTED], *plan.off[:MAX_COLUMNS], feature}
    return [each for each in search.ranked if each in wanted]


def ranking_card(search: RepairSearch, plan: Plan, feature: int | None) -> Card:
    """The table of the costliest features, with a row for each of `listed_features`."""
    features = listed_features(search, plan, feature)
    classes = classes_served(search.heads.original, search.data.info.class_names)
    return TableCard(
        name="ranking",
        title="Costliest features",
        subtitle=f"Of {search.heads.original_name}. Untick to switch off, click to open",
        help="A feature's cost is its part in the accuracy that the named head loses, on "
        "average over the sweep. A costly feature may still be a useful one: watch the curves. "
        "One that is off is held at its mean.",
        header=["feature", "cost (points)", "serves"],
        rows=[
            [f"feature {each}", f"{100 * search.costs[each]:z.2f}".replace("-", "−"), classes[each]]
            for each in features
        ],
        checked=[each not in plan.off for each in features],
        selected=features.index(feature) if feature in features else None,
    )


def path_card(search: RepairSearch, plan: Plan, feature: int | None) -> Card:
    """The plan's path, or else the combined one, with a column for each of the costliest."""
    shown = plan if plan.action in PATH_ACTIONS else replace(plan, action="combine", refit=False)
    features = search.ranked[:MAX_COLUMNS]
    weights = search.path(shown).weights[..., features]
    strongest = np.take_along_axis(weights, np.abs(weights).argmax(1)[:, None], 1)[:, 0]
    return StripsCard(
        name="path",
        title="Sparse layers",
        subtitle="The strongest weight of any class; click a column to open that feature",
        help="A row for each λ, sparsest on top, and a column for each feature. Gray columns are "
        "switched off. The last rows go on past the result's path, to denser layers.",
        span=2,
        weights=strongest[None],
        titles=[
            {"select": "untransformed", "merge": "merged", "combine": "combined"}[shown.action]
        ],
        lambdas=search.heads.lambdas.tolist(),
        label=f"features by cost ({len(features):,} of {len(search.ranked):,})",
        scale=scales.WEIGHTS,
        features=np.broadcast_to(features, (1, *strongest.shape)),
        off=[column for column, each in enumerate(features) if each in plan.off],
        row=plan.row if plan.action in PATH_ACTIONS else None,
        column=features.index(feature) if feature in features else None,
    )
