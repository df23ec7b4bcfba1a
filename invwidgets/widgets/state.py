"""The explorer's traits, and the rules that keep them consistent."""

from collections.abc import Callable
from typing import Any

import traitlets

from invwidgets.checks import one_of, real, whole
from invwidgets.data.sampling import default_count
from invwidgets.measures.names import DIVERGENCES, Divergence, divergence_name
from invwidgets.sparse.penalty import check_l1_ratio
from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.workspace import Request, Workspace

_WORK_TRAITS = ("model", "pinned", "layer", "transform", "range", "steps", "samples", "l1_ratio")
_VIEW_TRAITS = ("divergence", "sparsity", "class_name", "cell", "fixed_scale", "_window")


class State(traitlets.HasTraits):
    """What the user has chosen. A bad value raises ValueError or TypeError, and changes nothing.

    The traits are untyped because traitlets' own errors are neither, and name no cure.
    """

    model = traitlets.Any(help="The name of the model.")
    pinned = traitlets.Any(help="The name of a model to compare it with, or None.")
    layer = traitlets.Any(help="The name of a layer, or None for the default.")
    transform = traitlets.Any(help="The name of the transform.")
    range = traitlets.Any(help="The transform's (low, high).")
    steps = traitlets.Any(help="How many values to take from the range.")
    samples = traitlets.Any(help="How many images to analyze.")
    l1_ratio = traitlets.Any(help="The elastic net's α.")
    divergence = traitlets.Any(help="A name. Set to a function, it becomes that function's name.")
    sparsity = traitlets.Any(help="The λ row, from 0 for the sparsest.")
    class_name = traitlets.Any(
        help="The class whose weights and images are shown, or None for all."
    )
    cell = traitlets.Any(
        help="The selected (row, column) of the matrices, or None for the default."
    )
    fixed_scale = traitlets.Any(True, help="False stretches the colors over the values shown.")
    _window = traitlets.Any((0.0, 1.0), help="The part of the features that the layers show.")

    def _begin(self, workspace: Workspace, divergence: Divergence, samples: int | None) -> None:
        self._workspace = workspace
        self._divergences: dict[str, Divergence] = {name: name for name in DIVERGENCES}
        self._ranges = {name: _span(sweep) for name, sweep in workspace.sweeps.items()}
        self._unvisited = dict(workspace.given_sweeps)
        self._pinned_layer: str | None = None
        self._following = 0
        # Called after a change, once the traits that depend on it have followed.
        self._on_consistent: Callable[[], None] = lambda: None
        self.observe(self._changed, [*_WORK_TRAITS, *_VIEW_TRAITS])
        self.model = next(iter(workspace.models))
        self.layer = workspace.tap.layer
        self.transform = next(iter(workspace.sweeps))
        self.samples = default_count(workspace.data) if samples is None else samples
        self.l1_ratio = workspace.fitting.l1_ratio
        self.divergence = divergence
        self.sparsity = -1

    def _requests(self) -> list[Request]:
        """The chosen model's request, then the pinned one's if that is another."""
        shared = (self.transform, self.range, self.steps, self.samples, self.l1_ratio)
        taps = [(self.model, self.layer)]
        if self.pinned is not None and (self.pinned, self._pinned_layer) not in taps:
            taps.append((self.pinned, self._pinned_layer))
        return [Request(model, layer, *shared) for model, layer in taps]

    def _changed(self, change: Any) -> None:
        self._following += 1
        try:
            self._follow(change)
        finally:
            self._following -= 1
        if not self._following:
            self._on_consistent()

    def _follow(self, change: Any) -> None:
        """Bring along the traits that depend on the one that changed."""
        if change.name == "model" and not self._has_layer(self.model):
            self.layer = None
        elif change.name == "pinned" and self.pinned is not None:
            self._pinned_layer = self.layer if self._has_layer(self.pinned) else None
        elif change.name in ("range", "steps"):
            self.cell = None
            self._ranges[self.transform] = self.range
        elif change.name == "transform":
            given = self._unvisited.pop(self.transform, None)
            steps = (
                len(given) if given else self.steps or len(self._workspace.sweeps[self.transform])
            )
            self.cell = None
            with self.hold_trait_notifications():
                self.range, self.steps = self._ranges[self.transform], steps

    def _has_layer(self, model: str) -> bool:
        try:
            self._workspace.check_layer(model, self.layer)
        except ValueError:
            return False
        return True

    @traitlets.validate("model", "pinned")
    def _valid_model(self, proposal: Any) -> str | None:
        if proposal.value is None and proposal.trait.name == "pinned":
            return None
        return one_of("model", proposal.value, self._workspace.models)

    @traitlets.validate("layer")
    def _valid_layer(self, proposal: Any) -> str | None:
        self._workspace.check_layer(self.model, proposal.value)
        return proposal.value

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str:
        name = one_of("transform", proposal.value, self._workspace.sweeps)
        if name in self._unvisited:
            self._workspace.sweep(name, self._ranges[name], len(self._unvisited[name]))
        return name

    @traitlets.validate("range")
    def _valid_range(self, proposal: Any) -> tuple[float, float]:
        low, high = (real("An end of the range", end) for end in _pair("range", proposal.value))
        self._workspace.sweep(self.transform, (low, high), self.steps)
        return low, high

    @traitlets.validate("steps")
    def _valid_steps(self, proposal: Any) -> int:
        steps = whole("steps", proposal.value, 2)
        self._workspace.sweep(self.transform, self.range, steps)
        return steps

    @traitlets.validate("samples")
    def _valid_samples(self, proposal: Any) -> int:
        return len(self._workspace.sample(proposal.value))

    @traitlets.validate("l1_ratio")
    def _valid_l1_ratio(self, proposal: Any) -> float:
        return check_l1_ratio(proposal.value)

    @traitlets.validate("divergence")
    def _valid_divergence(self, proposal: Any) -> str:
        if not callable(proposal.value):
            return one_of("divergence", proposal.value, self._divergences)
        name = divergence_name(proposal.value)
        while self._divergences.setdefault(name, proposal.value) is not proposal.value:
            name += "'"
        return name

    @traitlets.validate("sparsity")
    def _valid_sparsity(self, proposal: Any) -> int:
        k = self._workspace.fitting.rows
        return whole("sparsity, the λ row,", proposal.value, -k, k - 1) % k

    @traitlets.validate("class_name")
    def _valid_class(self, proposal: Any) -> str | None:
        names = self._workspace.data.labels.names
        return None if proposal.value is None else one_of("class", str(proposal.value), names)

    @traitlets.validate("cell")
    def _valid_cell(self, proposal: Any) -> tuple[int, ...] | None:
        if proposal.value is None:
            return None
        count = len(self._workspace.sweep(self.transform, self.range, self.steps))
        indices = _pair("cell", proposal.value)
        return tuple(
            whole("An index of cell", index, -count, count - 1) % count for index in indices
        )


def _span(sweep: Sweep) -> tuple[float, float]:
    return float(sweep.values.min()), float(sweep.values.max())


def _pair(what: str, value: Any) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a pair of numbers, not {value!r}.") from None
    return first, second
