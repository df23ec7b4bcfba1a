"""The repair widget's cards of features."""

from dataclasses import replace

import numpy as np

from invwidgets.repairs.heads import served
from invwidgets.repairs.search import ON_A_PATH, Plan, RepairSearch
from invwidgets.views import scales
from invwidgets.views.cards import Card, StripsCard, TableCard
from invwidgets.views.sparse_layers import MAX_COLUMNS

_LISTED = 40


def listed(shop: RepairSearch, plan: Plan, feature: int | None) -> list[int]:
    """The features in the table: the costliest, and any that are off or open."""
    wanted = {*shop.ranked[:_LISTED], *plan.off[:MAX_COLUMNS], feature}
    return [each for each in shop.ranked if each in wanted]


def ranking_card(shop: RepairSearch, plan: Plan, feature: int | None) -> Card:
    """A row for each of `listed`."""
    features = listed(shop, plan, feature)
    classes = served(shop.heads.base, shop.material.info.class_names)
    return TableCard(
        name="ranking",
        title="Costliest features",
        subtitle="Untick to switch off, click to open",
        help="A feature's cost is its part in the accuracy that the original head loses, on "
        "average over the sweep. A costly feature may still be a useful one: watch the curves. "
        "One that is off is held at its mean.",
        header=["feature", "cost (points)", "serves"],
        rows=[
            [f"feature {each}", f"{100 * shop.costs[each]:z.2f}".replace("-", "−"), classes[each]]
            for each in features
        ],
        checked=[each not in plan.off for each in features],
        selected=features.index(feature) if feature in features else None,
    )


def path_card(shop: RepairSearch, plan: Plan, feature: int | None) -> Card:
    """The plan's path, or else the combined one, with a column for each of the costliest."""
    shown = plan if plan.action in ON_A_PATH else replace(plan, action="combine", refit=False)
    features = shop.ranked[:MAX_COLUMNS]
    weights = shop.heads.path(*shown.path).weights[..., features]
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
        lambdas=shop.heads.lambdas.tolist(),
        label=f"features by cost ({len(features):,} of {len(shop.ranked):,})",
        scale=scales.WEIGHTS,
        features=np.broadcast_to(features, (1, *strongest.shape)),
        off=[column for column, each in enumerate(features) if each in plan.off],
        row=plan.row if plan.action in ON_A_PATH else None,
        column=features.index(feature) if feature in features else None,
    )
