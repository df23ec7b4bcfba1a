"""The workbench's step that keeps all repairs of one study, and starts new ones."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import ipywidgets as ipw

from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.repair import Repairer
from invwidgets.wording import listed

_HOW = (
    "A repair is a copy of the model. It is fitted on some of the images, and judged on the "
    "others. Choose what it is for, and start it."
)


class Cures:
    """A menu of what to repair for, above the repair that is chosen.

    Args:
        start: Makes the repair for some sweeps.
        on_change: Called once another repair is on show.
    """

    def __init__(
        self, start: Callable[[Sequence[Sweep]], Repairer], on_change: Callable[[], None]
    ) -> None:
        self._start, self._on_change = start, on_change
        self._sweeps: Mapping[str, Sweep] = {}
        self._offered: dict[Hashable, str] = {}
        self._captions: dict[Hashable, str] = {}  # of the repairs that there are
        self.repairs: dict[Hashable, Repairer] = {}
        self._chosen: Hashable = None
        self._inputs = Inputs(self._choose)
        self._inputs.add("repair_for", ipw.Dropdown())
        self.button = styled(ipw.Button(description="Start the repair", icon="wrench"), "iw-start")
        self.button.on_click(lambda _: self.start())
        self._how = styled(ipw.Label(_HOW), "iw-saved")
        row = [self._inputs.row("repair_for"), styled(ipw.Box([self.button]), "iw-toolbar")]
        top = styled(ipw.VBox([styled(ipw.Box(row), "iw-one-row"), self._how]), "iw-controls")
        self.box = styled(ipw.VBox([top]), "iw-step")

    @property
    def shown(self) -> Repairer | None:
        """The repair that is chosen, if it has been started."""
        return self.repairs.get(self._chosen)

    def offer(self, sweeps: Mapping[str, Sweep], broken: Sequence[str], wanted: str | None) -> None:
        """List `sweeps`, after all that are `broken` together. `wanted` may become the choice."""
        self._sweeps = sweeps
        self._offered = (
            {tuple(broken): f"all that break it: {listed(broken)}"} if broken[1:] else {}
        )
        self._offered |= {(name,): f"{name} ✕" if name in broken else name for name in sweeps}
        if self.shown is None:
            self._chosen = (wanted,) if wanted in sweeps else next(iter(self._offered), None)
        self._show()

    def start(self, names: tuple[str, ...] | None = None) -> None:
        """Show the repair for the transforms of those `names`, or for the chosen ones."""
        chosen: Any = self._chosen if names is None else names
        if chosen is not None and chosen not in self.repairs:
            self.add(chosen, listed(chosen), self._start([self._sweeps[name] for name in chosen]))
        self._choose("repair_for", chosen)

    def add(self, key: Hashable, caption: str, repairer: Repairer) -> None:
        """Keep a repair, and show it."""
        if key not in self.repairs:
            self.repairs[key], self._captions[key] = repairer, caption
            self.box.children = [*self.box.children, repairer]
        self._choose("repair_for", key)

    def _choose(self, _: str, key: Hashable) -> None:
        self._chosen = key
        self._show()
        self._on_change()

    def _show(self) -> None:
        options = self._offered | {key: f"{each} (started)" for key, each in self._captions.items()}
        if options:
            self._inputs.show("repair_for", self._chosen, [(c, key) for key, c in options.items()])
        self.button.disabled = self.shown is not None or self._chosen is None
        self._how.value = "" if self.shown else _HOW
        for each in self.repairs.values():
            each.layout.display = None if each is self.shown else "none"
