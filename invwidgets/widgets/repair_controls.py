"""The menus and buttons of the repair widget."""

from collections.abc import Callable

import ipywidgets as ipw

from invwidgets.repairs.search import ON_A_PATH, Plan, RepairSearch
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.progress import ProgressBar

_HEADS = {
    "the original": ("switch_off", None),
    "selected: fitted untransformed": ("select", None),
    "merged by magnitude": ("merge", "magnitude"),
    "merged by max": ("merge", "max"),
    "combined: fitted on the sweep": ("combine", None),
    "dense, fitted on the sweep": ("refit", None),
    "fine-tuned copy": ("fine_tune", None),
}
_DROPS = (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)
_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
_BUTTONS = {
    "recommend": ("Recommend", "magic"),
    "fine_tune": ("Fine-tune", "cogs"),
    "undo": ("Undo", "undo"),
    "add_to_explorer": ("Add to explorer", "plus"),
}


class RepairControls:
    """A click calls `press` with the name of the widget's method."""

    def __init__(self, inputs: Inputs, progress: ProgressBar, press: Callable[[str], None]) -> None:
        self._inputs = inputs
        inputs.add("head", ipw.Dropdown())
        inputs.add("row", ipw.SelectionSlider(options=["…"]))
        budgets = [("none", None), *((f"{100 * drop:g} pt", drop) for drop in _DROPS)]
        inputs.add("budget", ipw.Dropdown())
        inputs.show("budget", None, budgets)
        inputs.add("costliest", ipw.SelectionSlider(options=[0]))
        inputs.add("refit", ipw.Dropdown(options=[("keep the weights", False), ("refit", True)]))
        self._buttons = {}
        for name, (title, icon) in _BUTTONS.items():
            self._buttons[name] = button = ipw.Button(description=title, icon=icon)
            button.on_click(lambda _, name=name: press(name))
        for widget in (*inputs.widgets.values(), *self._buttons.values()):
            styled(widget, "iw-steady-button").disabled = True
        toolbar = styled(ipw.Box([*self._buttons.values(), progress.box]), "iw-toolbar")
        self.rows = inputs.row(*inputs.widgets), toolbar

    def show(
        self, shop: RepairSearch, plan: Plan, budget: float | None, can_undo: bool, busy: bool
    ) -> None:
        """Agree with `plan`."""
        inputs, on_path = self._inputs, plan.action in ON_A_PATH
        heads = [item for item in _HEADS.items() if shop.tuned or item[1][0] != "fine_tune"]
        inputs.show("head", (plan.action, plan.merge if plan.action == "merge" else None), heads)
        rows = range(len(shop.heads.lambdas))
        inputs.show("row", plan.row, [(f"λ {row + 1} of {len(rows)}", row) for row in rows])
        inputs.show("budget", budget)
        counts = {count for count in _COUNTS if count < len(shop.ranked)} | {len(plan.off)}
        inputs.show("costliest", len(plan.off), sorted(counts))
        inputs.show("refit", plan.refit)
        linear = plan.action != "fine_tune"
        usable = {"head": True, "row": on_path, "budget": on_path, "costliest": linear}
        for name, widget in inputs.widgets.items():
            widget.disabled = not usable.get(name, linear)
        for name, button in self._buttons.items():
            button.disabled = {"undo": not can_undo, "fine_tune": busy}.get(name, False)
