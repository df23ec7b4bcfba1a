"""`repair` and `rank_features`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from invwidgets.metrics.names import MERGES
from invwidgets.metrics.tolerance import check_max_drop
from invwidgets.models.wrapper import Model
from invwidgets.repairs.finetune import Tuning
from invwidgets.repairs.heads import served
from invwidgets.repairs.inputs import RepairData, RepairInputs, brief
from invwidgets.repairs.result import Repair, outcome
from invwidgets.repairs.search import ACTIONS, ON_A_PATH, Plan, RepairSearch
from invwidgets.result import Result
from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.progress import never_cancelled
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, passes_options_to, whole

if TYPE_CHECKING:
    from pandas import DataFrame

_HEADS = (*ON_A_PATH, "refit", "switch_off")
# The actions that each option applies to.
_USES = {
    "max_features": ("auto", *ON_A_PATH),
    "max_drop": ("auto", *ON_A_PATH),
    "merge": ("merge",),
    "off": _HEADS,
    "refit": _HEADS,
    "epochs": ("fine_tune",),
    "learning_rate": ("fine_tune",),
}


@passes_options_to(brief)
def repair(
    result: Result,
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    action: str = "auto",
    max_features: int | None = None,
    max_drop: float | None = None,
    merge: str | None = None,
    off: int | Iterable[int] | None = None,
    refit: bool = False,
    epochs: int | None = None,
    learning_rate: float | None = None,
    progress: bool = True,
    **options: Any,
) -> Repair:
    """Make a more invariant copy of the model that `result` tested. The original is untouched.

    Args:
        model, data: Those of the analysis. `sweep` is needed only for a transform of your own.
        action: "auto" tries all but the last, and takes what helps most, or nothing.
            "select" takes a layer of the untransformed images' path, "merge" one of the merged
            paths, and "combine" one of the combined path. "refit" fits a dense head across the
            sweep. "switch_off" keeps the head, less the features `off`. "fine_tune" trains the
            whole network, with the sweep as augmentation.
        max_features: A budget: the head reads at most this many.
        max_drop: A budget: the sparsest layer that loses at most this much accuracy on the
            untransformed images; 0.01 is one point. "auto" keeps within it, by default 0.03.
        merge: "magnitude", the default, or "max".
        off: Features to hold at their means: a list, or a count of the costliest.
        refit: Whether to fit the head anew without them.
        epochs, learning_rate: Of fine-tuning. None suits them to the model's size.
        options: As in the analysis: preprocess, head_classes, layout, groups, cache, cache_key
            and device.
    """
    if one_of("action", action, ("auto", *ACTIONS)) == "auto" and off is not None:
        action = "switch_off"
    given = (max_features, max_drop, merge, off, refit or None, epochs, learning_rate)
    for (name, actions), value in zip(_USES.items(), given, strict=True):
        if value is not None and action not in actions:
            listed = " or ".join(map(repr, actions))
            raise ValueError(f"{name} does not apply to action={action!r}. Choose {listed}.")
    if action == "switch_off" and off is None:
        raise ValueError("Say which features to switch off: off=[3, 17], or off=5 for a count.")
    budgets = (
        None if max_features is None else whole("max_features", max_features, 1),
        None if max_drop is None else check_max_drop(max_drop),
    )
    merge, tuning = one_of("merge", merge or "magnitude", MERGES), Tuning(epochs, learning_rate)
    task = brief(result, model, data, sweep, **options)
    chosen = checked_off([] if off is None else off, task.findings.info.width)
    with within_cores():
        shop = opened(task, progress)
        if action == "auto":
            return outcome(shop, *shop.recommend(*budgets))
        features = shop.ranked[:chosen] if isinstance(chosen, int) else chosen
        plan = Plan(action, 0, merge, tuple(sorted(features)), bool(refit))
        if action in ON_A_PATH:
            plan = shop.on_path(plan, *budgets)
        elif action == "fine_tune":
            with tqdm(desc="fine-tuning", unit=" steps", leave=False, disable=not progress) as bar:
                for _, bar.total in shop.fine_tune(tuning, never_cancelled):
                    bar.update()
        return outcome(shop, plan)


@passes_options_to(brief)
def rank_features(
    result: Result,
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> DataFrame:
    """The features, by how much their instability costs the head. Arguments are as in `repair`.

    `cost` is a feature's part in the accuracy that is lost, on average over the sweep; all add up
    to that loss. `serves` is the class for which it has the largest weight.
    """
    import pandas as pd

    with within_cores():
        shop = opened(brief(result, model, data, sweep, **options), progress)
        columns = {"cost": shop.costs, "serves": served(shop.heads.base, result.classes)}
        return pd.DataFrame(columns).rename_axis("feature").iloc[shop.ranked]


def checked_off(off: Any, width: int) -> int | tuple[int, ...]:
    """A count of features, or their numbers in order."""
    if isinstance(off, numbers.Number | str) or not isinstance(off, Iterable):
        return whole("off, unless it is a list of features,", off, 0, width)
    return tuple(sorted({whole("A feature in off", each, 0, width - 1) for each in off}))


def opened(task: RepairInputs, progress: bool) -> RepairSearch:
    """A shop for `task`, with its features read."""
    material, sweep = RepairData(task), task.sweep
    for _ in tqdm(
        material.read(never_cancelled), sweep.name, len(sweep), False, disable=not progress
    ):
        pass
    return RepairSearch(material)
