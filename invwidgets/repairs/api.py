"""`repair` and `rank_features`."""

from __future__ import annotations

import numbers
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from invwidgets.metrics.names import MERGES
from invwidgets.models.adapters import Model
from invwidgets.options import StudyOptions, check_max_drop
from invwidgets.repairs.arguments import repair_inputs
from invwidgets.repairs.finetune import FineTuneOptions
from invwidgets.repairs.heads import classes_served
from invwidgets.repairs.inputs import RepairInputs
from invwidgets.repairs.plans import ACTIONS, PATH_ACTIONS, Plan, Search
from invwidgets.repairs.result import Repair, carry_out
from invwidgets.repairs.search import RepairSearch
from invwidgets.repairs.task_search import TaskSearch
from invwidgets.result import Result
from invwidgets.runtime.bars import progress_bar
from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.progress import never_cancelled
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, takes_options, whole

if TYPE_CHECKING:
    from pandas import DataFrame

_LINEAR_ACTIONS = (*PATH_ACTIONS, "refit", "switch_off")
_OF_A_CLASSIFIER = ("max_features", "off", "refit")
_ACTIONS_OF_AN_OPTION = {
    "max_features": ("auto", *PATH_ACTIONS),
    "max_drop": ("auto", *PATH_ACTIONS),
    "merge": ("merge",),
    "off": _LINEAR_ACTIONS,
    "refit": _LINEAR_ACTIONS,
    "epochs": ("fine_tune",),
    "learning_rate": ("fine_tune",),
}


@takes_options(repair_inputs, StudyOptions)
def repair(
    result: Any,
    model: Model,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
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

    >>> result = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3), samples=400)
    >>> iw.repair(result, "no-augmentation", action="refit", suite=[]).action
    'refit'

    Args:
        result: What `analyze` returned; or an audit, and then it repairs what breaks the model.
        model, data: Those of that call. The task is taken from it, and from a result also the
            layer, pool, size and seed. Any other options for the two must be passed again.
        sweep: The result's, which is needed only for a transform of your own; or a list of any
            sweeps to repair for at once.
        action: "refit" fits the last layer of a classifier or a segmenter across the sweep, and
            "adapt" adds a linear map to an embedding. "threshold" chooses the confidence from which
            a detector's boxes count. "fine_tune" trains the whole network, with the sweep as
            augmentation. "auto" takes one of the first three if it helps, unless one of the
            following is clearly better. These are for a classifier: "select" takes a layer of
            the untransformed images' path, "merge" one of the merged paths, and "combine" one of
            the combined path. "switch_off" keeps the head, less the features `off`.
        max_features: A budget: the head reads at most this many.
        max_drop: A budget: the sparsest layer that loses at most this much accuracy on the
            untransformed images; 0.01 is one point. "auto" keeps within it, by default 0.03.
        merge: "magnitude", the default, or "max".
        off: Features to hold at their means: a list, or a count of the costliest.
        refit: Whether to fit the head anew without them.
        epochs, learning_rate: Of fine-tuning. None takes 40 epochs for a small classifier and 3
            for a large one, 20 or 6 for an embedding, and some hundred steps for the others.
        progress: Whether to show a progress bar.
    """
    if one_of("action", action, ("auto", *ACTIONS)) == "auto" and off is not None:
        action = "switch_off"
    given = {
        "max_features": max_features,
        "max_drop": max_drop,
        "merge": merge,
        "off": off,
        "refit": refit or None,
        "epochs": epochs,
        "learning_rate": learning_rate,
    }
    for name, actions in _ACTIONS_OF_AN_OPTION.items():
        if given[name] is not None and action not in actions:
            listed = " or ".join(map(repr, actions))
            raise ValueError(f"{name} does not apply to action={action!r}. Choose {listed}.")
    if action == "switch_off" and off is None:
        raise ValueError("Say which features to switch off: off=[3, 17], or off=5 for a count.")
    max_features = None if max_features is None else whole("max_features", max_features, 1)
    max_drop = None if max_drop is None else check_max_drop(max_drop)
    merge = one_of("merge", merge or "magnitude", MERGES)
    training = FineTuneOptions(epochs=epochs, learning_rate=learning_rate)
    inputs = repair_inputs(result, model, data, sweep, **options)
    check_action(inputs, action, [each for each in _OF_A_CLASSIFIER if given[each] is not None])
    off = check_off([] if off is None else off, inputs.findings.info.width)
    with within_cores():
        search = open_search(inputs, progress)
        if action == "auto":
            return carry_out(search, *search.recommend(max_features, max_drop))
        plan = Plan(action, merge=merge, refit=bool(refit))
        if isinstance(search, RepairSearch):
            plan = replace(plan, off=search.features_off(off))
            plan = search.best_row(plan, max_features, max_drop) if action in PATH_ACTIONS else plan
        if action == "fine_tune":
            steps = search.fine_tune(training, never_cancelled)
            _, total = next(steps)  # So that the bar starts with its length.
            deque(
                progress_bar(steps, "fine-tuning", total, initial=1, unit=" steps", shown=progress),
                0,
            )
        return carry_out(search, plan)


@takes_options(repair_inputs, StudyOptions)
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
    to that loss. `serves` is the class for which it has the largest weight. At an inner layer, or
    without a head, both are those of the untransformed images' densest sparse layer.

    >>> result = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3), samples=400)
    >>> len(iw.rank_features(result, "no-augmentation"))
    128
    """
    import pandas as pd

    inputs = replace(repair_inputs(result, model, data, sweep, **options), suite=())
    if not inputs.findings.classifies:
        raise ValueError(
            f"Features are ranked by what they cost a classifier's head, and the task is "
            f"{inputs.findings.task.name!r}. Its diagnosis names those that move the most."
        )
    with within_cores():
        search = open_search(inputs, progress)
        assert isinstance(search, RepairSearch)
        serves = classes_served(search.heads.original, inputs.findings.info.class_names)
        table = pd.DataFrame({"cost": search.costs, "serves": serves})
        return table.rename_axis("feature").iloc[search.ranked]


def actions_of(inputs: RepairInputs) -> tuple[str, ...]:
    """The actions that apply to the task of a repair."""
    if inputs.findings.classifies:
        return tuple(each for each in ACTIONS if each not in ("adapt", "threshold"))
    return inputs.study.task.cure, "fine_tune"


def check_action(inputs: RepairInputs, action: str, options: Sequence[str] = ()) -> None:
    """Refuse an `action` that is for another task, and the named `options` of a classifier."""
    actions, task = actions_of(inputs), inputs.findings.task.name
    if action not in ("auto", *actions):
        other = {
            "adapt": ' To put a classifier\'s head on it, analyze with task="classification".',
            "select": ' If the model is an embedding, analyze with task="retrieval".',
        }.get(actions[0], "")
        raise ValueError(
            f"action={action!r} does not apply to the task {task!r}. Choose "
            f"{' or '.join(map(repr, actions))}.{other}"
        )
    for name in () if inputs.findings.classifies else options:
        raise ValueError(f"{name} does not apply to the task {task!r}. Leave it out.")


def search_for(inputs: RepairInputs) -> type[RepairSearch | TaskSearch]:
    """The kind of search that suits the task of a repair."""
    return RepairSearch if inputs.findings.classifies else TaskSearch


def check_off(off: Any, width: int) -> int | tuple[int, ...]:
    """The argument `off`, as a count of features or as their numbers in order."""
    if isinstance(off, numbers.Number | str) or not isinstance(off, Iterable):
        return whole("off, unless it is a list of features,", off, 0, width)
    return tuple(sorted({whole("A feature in off", each, 0, width - 1) for each in off}))


def open_search(inputs: RepairInputs, progress: bool) -> Search:
    """Read the features of a repair, behind a progress bar if `progress`."""
    sweep = inputs.sweep
    with progress_bar(desc=sweep.name, total=len(sweep), shown=progress) as bar:
        return search_for(inputs)(inputs, never_cancelled, lambda done, _: bar.update(done - bar.n))
