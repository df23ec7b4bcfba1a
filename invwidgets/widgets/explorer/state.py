"""The explorer's traits that take work, and the rules that keep them consistent."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import traitlets

from invwidgets.metrics.names import Divergence
from invwidgets.models.names import is_hub_name
from invwidgets.options import check_l1_ratio
from invwidgets.similarity.names import MEASURES
from invwidgets.transforms.builtin import BORDERS, INTERPOLATIONS, geometry_of
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, pair, real, whole
from invwidgets.widgets.explorer.viewing import PUBLIC_VIEW_TRAITS, Viewing
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.traits import Choice

# In an order in which they can be set: none undoes an earlier one.
TRAITS = (
    *("model", "layer", "pinned", "data", "samples", "l1_ratio", "measure", "depth"),
    *("transform", "range", "steps", "border", "interpolation", "feature", *PUBLIC_VIEW_TRAITS),
)


class State(Viewing):
    """What the user has chosen."""

    model = Choice(help="The name of the model.")
    pinned = Choice(help="The name of a model to compare it with, or None.")
    layer = Choice(help="The name of a layer, or None for the default.")
    data = Choice(help="The name of the images: those given, or an upload.")
    samples = Choice(help="How many images to analyze.")
    l1_ratio = Choice(help="The elastic net's α.")
    measure = Choice(help="What compares the features: cka, svcca, pwcca or procrustes.")
    depth = Choice(False, help="Whether the depth profile is shown.")
    feature = Choice(help="The number of the feature that is shown up close, or None.")
    transform = Choice(help="The name of the transform.")
    range = Choice(help="The transform's (low, high).")
    steps = Choice(help="How many values to take from the range.")
    border = Choice("fill", help="What shows where a built-in transform moves the image.")
    interpolation = Choice("bilinear", help="How such a transform samples the image.")

    def _begin(
        self, workspace: Workspace, divergence: Divergence, samples: int | None, depth: bool
    ) -> None:
        self._workspace = workspace
        self._ranges = {name: _span(sweep) for name, sweep in workspace.sweeps.items()}
        self._unvisited = dict(workspace.given_sweeps)
        self._counts = dict.fromkeys(workspace.datasets, samples)
        self._pinned_layer: str | None = None
        self._following = 0
        self._width: int | None = None  # of the features, once a run has told it
        # Called after a change, once the traits that depend on it have followed.
        self._on_consistent: Callable[[], None] = lambda: None
        self.observe(self._changed, [*TRAITS, "_window"])
        self.model = next(iter(workspace.models))
        self.layer = workspace.tap.layer
        self.transform = next(iter(workspace.sweeps))
        self.data = next(iter(workspace.datasets))
        self.l1_ratio, self.measure = workspace.fitting.l1_ratio, workspace.fitting.measure
        self._begin_viewing(divergence, workspace.fitting.rows)
        self.depth = depth
        self._start = {name: getattr(self, name) for name in TRAITS}

    def _changes(self) -> dict[str, Any]:
        """The traits that a new explorer with the same arguments would have to be given."""
        usual = dict(self._start)
        if self.transform != usual["transform"]:
            usual |= {"range": None, "steps": None}
            if self.transform in self._workspace.given_sweeps:
                usual |= {"border": None, "interpolation": None}
        if self.model != usual["model"] and usual["layer"] is not None:
            usual["layer"] = ()
        return {name: getattr(self, name) for name in TRAITS if getattr(self, name) != usual[name]}

    def _step_count(self) -> int:
        return len(self._workspace.sweep(self.transform, self.range, self.steps))

    def _requests(self) -> list[Request]:
        """The chosen model's request, then the pinned one's if that is another."""
        moves = geometry_of(self._workspace.sweeps[self.transform])
        sampling = (self.border, self.interpolation) if moves else None
        rest = (self.data, self.samples, self.l1_ratio, self.transform, self.range, self.steps)
        taps = [(self.model, self.layer)]
        if self.pinned is not None and (self.pinned, self._pinned_layer) not in taps:
            taps.append((self.pinned, self._pinned_layer))
        return [Request(model, layer, *rest, sampling, self.measure) for model, layer in taps]

    def _changed(self, change: Any) -> None:
        with self._as_one():
            self._follow(change)

    @contextmanager
    def _as_one(self) -> Iterator[None]:
        """The work waits until all changes inside are made."""
        self._following += 1
        try:
            yield
        finally:
            self._following -= 1
        if not self._following:
            self._on_consistent()

    def _follow(self, change: Any) -> None:
        """Bring along the traits that depend on the one that changed."""
        if change.name in ("model", "layer"):
            self.feature = self._width = None
        if change.name == "model" and not self._has_layer(self.model):
            self.layer = None
        elif change.name == "pinned" and self.pinned is not None:
            self._pinned_layer = self.layer if self._has_layer(self.pinned) else None
        elif change.name == "data":
            count = self._counts.get(self.data)
            self.class_name = None
            self.samples = self._workspace.usual_count(self.data) if count is None else count
            self._counts[self.data] = self.samples
        elif change.name == "samples":
            self._counts[self.data] = self.samples
        elif change.name in ("range", "steps"):
            self.cell = None
            self._ranges[self.transform] = self.range
        elif change.name == "transform":
            given = self._unvisited.pop(self.transform, None)
            usual = self.steps or len(self._workspace.sweeps[self.transform])
            self.cell = None
            if given and (moves := geometry_of(given)):
                self.border, self.interpolation = moves.border, moves.interpolation
            with self.hold_trait_notifications():
                self.range, self.steps = (
                    self._ranges[self.transform],
                    len(given) if given else usual,
                )

    def _has_layer(self, model: str) -> bool:
        if is_hub_name(self._workspace.models[model]):
            return model == self.model == self.pinned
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

    @traitlets.validate("feature")
    def _valid_feature(self, proposal: Any) -> int | None:
        last = self._width and self._width - 1
        return None if proposal.value is None else whole("feature", proposal.value, 0, last)

    @traitlets.validate("layer")
    def _valid_layer(self, proposal: Any) -> str | None:
        self._workspace.check_layer(self.model, proposal.value)
        return proposal.value

    @traitlets.validate("data", "border", "interpolation", "measure")
    def _valid_name(self, proposal: Any) -> str:
        known: dict[str, Iterable[str]] = {
            "data": self._workspace.datasets,
            "measure": MEASURES,
            "border": BORDERS,
            "interpolation": INTERPOLATIONS,
        }
        return one_of(proposal.trait.name, proposal.value, known[proposal.trait.name])

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str:
        name = one_of("transform", proposal.value, self._workspace.sweeps)
        if name in self._unvisited:
            self._workspace.sweep(name, self._ranges[name], len(self._unvisited[name]))
        return name

    @traitlets.validate("range")
    def _valid_range(self, proposal: Any) -> tuple[float, float]:
        low, high = (real("An end of the range", end) for end in pair("range", proposal.value))
        self._workspace.sweep(self.transform, (low, high), self.steps)
        return low, high

    @traitlets.validate("steps")
    def _valid_steps(self, proposal: Any) -> int:
        steps = whole("steps", proposal.value, 2)
        self._workspace.sweep(self.transform, self.range, steps)
        return steps

    @traitlets.validate("samples")
    def _valid_samples(self, proposal: Any) -> int:
        return self._workspace.check_count(self.data, proposal.value)

    @traitlets.validate("depth")
    def _valid_depth(self, proposal: Any) -> bool:
        return bool(proposal.value)

    @traitlets.validate("l1_ratio")
    def _valid_l1_ratio(self, proposal: Any) -> float:
        return check_l1_ratio(proposal.value)


def _span(sweep: Sweep) -> tuple[float, float]:
    return float(sweep.values.min()), float(sweep.values.max())
