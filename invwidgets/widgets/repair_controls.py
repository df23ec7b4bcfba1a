"""The repair widget's menus and buttons, and the choices that they show."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ipywidgets as ipw

from invwidgets.repairs.plans import PATH_ACTIONS, Plan, Search
from invwidgets.repairs.search import RepairSearch
from invwidgets.widgets.inputs import Inputs, in_points, styled
from invwidgets.widgets.progress import ProgressBar

# The menu's captions, each with its action and way to merge.
_HEADS = {
    "the original": ("switch_off", None),
    "selected: fitted untransformed": ("select", None),
    "merged by magnitude": ("merge", "magnitude"),
    "merged by max": ("merge", "max"),
    "combined: fitted on the sweep": ("combine", None),
    "dense, fitted on the sweep": ("refit", None),
}
_CURES = {
    "refit": "last layer, fitted on the sweep",
    "adapt": "with a linear map",
    "threshold": "another threshold",
}
_BUDGETS = (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)
_COUNTS_OFF = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
# For each of the widget's methods, its button's caption and icon.
_BUTTONS = {
    "recommend": ("Recommend", "magic"),
    "fine_tune": ("Fine-tune", "cogs"),
    "undo": ("Undo", "undo"),
    "add_to_explorer": ("Add to explorer", "plus"),
}
_COMPARE = "Audit against the original", "balance-scale"


@dataclass(frozen=True, kw_only=True)
class RepairRequest:
    """What the user has chosen."""

    plans: tuple[Plan, ...] = (Plan(),)  # the last is in force, and the others are for undo
    budget: float | None = None  # the drop in accuracy that chose the last plan's row, if one did
    feature: int | None = None  # the one that is open

    @property
    def plan(self) -> Plan:
        return self.plans[-1]


class RepairControls:
    """The menus and buttons. A click calls `press` with the name of the widget's method."""

    def __init__(
        self,
        inputs: Inputs,
        progress: ProgressBar,
        download: ipw.DOMWidget,
        press: Callable[[str], None],
        classifies: bool,
        in_audit: bool,
    ) -> None:
        self._inputs, self._in_audit = inputs, in_audit
        inputs.add("head" if classifies else "cure", ipw.Dropdown())
        if classifies:
            inputs.add("row", ipw.SelectionSlider(options=["…"]))
            inputs.add("budget", ipw.Dropdown())
            inputs.show("budget", None, [("none", None), *in_points(_BUDGETS)])
            inputs.add("costliest", ipw.SelectionSlider(options=[0]))
            inputs.add(
                "refit", ipw.Dropdown(options=[("keep the weights", False), ("refit", True)])
            )
        self._buttons = {}
        for name, (caption, icon) in (
            _BUTTONS | ({"add_to_explorer": _COMPARE} if in_audit else {})
        ).items():
            self._buttons[name] = button = ipw.Button(description=caption, icon=icon)
            button.on_click(lambda _, name=name: press(name))
        for widget in (*inputs.widgets.values(), *self._buttons.values()):
            styled(widget, "iw-steady-button").disabled = True
        styled(self._buttons["add_to_explorer"], "iw-add")
        toolbar = styled(ipw.Box([*self._buttons.values(), download, progress.box]), "iw-toolbar")
        self.rows = inputs.row(*inputs.widgets), toolbar

    def show(self, search: Search, request: RepairRequest, busy: bool, is_added: bool) -> None:
        """Agree with `request`. While `busy`, no other fine-tuning can start.

        `is_added` is whether the explorer has this repair.
        """
        if isinstance(search, RepairSearch):
            self._show_heads(search, request)
        else:
            cure = search.inputs.study.task.cure
            cures = {"none: the original": ("switch_off", None), _CURES[cure]: (cure, None)}
            self._inputs.show("cure", _entry(request.plan), _entries(cures, search))
            self._inputs.widgets["cure"].disabled = busy
        added = self._buttons["add_to_explorer"]
        added.description, added.icon = (
            ("Added: show it", "check") if is_added else _BUTTONS["add_to_explorer"]
        )
        if self._in_audit:
            added.description, added.icon = _COMPARE
        is_slow = busy and not isinstance(search, RepairSearch)
        unusable = {"undo": len(request.plans) == 1, "fine_tune": busy, "recommend": is_slow}
        unusable["add_to_explorer"] = self._in_audit and request.plan.changes_nothing
        for name, button in self._buttons.items():
            button.disabled = unusable.get(name, False)

    def _show_heads(self, search: RepairSearch, request: RepairRequest) -> None:
        inputs, plan, rows = self._inputs, request.plan, len(search.heads.lambdas)
        inputs.show("head", _entry(plan), _entries(_HEADS, search))
        inputs.show("row", plan.row, [(f"λ {row + 1} of {rows}", row) for row in range(rows)])
        inputs.show("budget", request.budget)
        counts = {count for count in _COUNTS_OFF if count < search.data.info.width}
        inputs.show("costliest", len(plan.off), sorted({*counts, len(plan.off)}))
        inputs.show("refit", plan.refit)
        on_path, linear = plan.action in PATH_ACTIONS, plan.action != "fine_tune"
        usable = {"head": True, "row": on_path, "budget": on_path}
        for name, widget in inputs.widgets.items():
            widget.disabled = not usable.get(name, linear)


def _entry(plan: Plan) -> tuple[str, str | None, int]:
    """What a menu holds for a `plan`: its action, its way to merge, and its fine-tuned copy."""
    merge = plan.merge if plan.action == "merge" else None
    return plan.action, merge, plan.tuning if plan.action == "fine_tune" else -1


def _entries(cures: Mapping[str, tuple[str, str | None]], search: Search) -> list[Any]:
    """A menu of some `cures`, and then of each fine-tuned copy."""
    copies = range(len(search.fine_tuned))
    tuned = [(f"fine-tuned copy {at + 1}", ("fine_tune", None, at)) for at in copies]
    return [*((caption, (*each, -1)) for caption, each in cures.items()), *tuned]
