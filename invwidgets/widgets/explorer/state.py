"""The explorer's traits that take work, and the rules that keep them consistent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import traitlets

from invwidgets.metrics.names import Divergence
from invwidgets.models.names import is_hub_name
from invwidgets.options import check_l1_ratio
from invwidgets.similarity.names import MEASURES
from invwidgets.transforms.builtin import geometry_of
from invwidgets.transforms.settings import BORDERS, INTERPOLATIONS
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, whole
from invwidgets.widgets.explorer.viewer import VIEW_TRAITS, ResultWidget
from invwidgets.widgets.explorer.workspace import Request, Workspace
from invwidgets.widgets.traits import Trait, flag, integer, interval, name_in, optional, text

# In an order in which they can be set: none undoes an earlier one.
TRAITS = (
    *("model", "layer", "pinned", "pinned_layer"),
    *("data", "samples", "l1_ratio", "measure", "depth"),
    *("transform", "range", "steps", "border", "interpolation", "feature", *VIEW_TRAITS),
)


class ExplorerState(ResultWidget):
    """What the user has chosen. After each change, and all that follow from it, `_update` runs."""

    model = Trait(text, help="The name of the model.")
    pinned = Trait(optional(text), help="The name of a model to compare it with, or None.")
    layer = Trait(optional(text), help="The name of a layer, or None for the default.")
    pinned_layer = Trait(optional(text), help="The pinned model's layer. Pinning sets it.")
    data = Trait(text, help="The name of the images: those given, or an upload.")
    samples = Trait(integer, help="How many images to analyze.")
    l1_ratio = Trait(lambda _, value: check_l1_ratio(value), help="The elastic net's α.")
    measure = Trait(
        name_in(MEASURES), help="What compares the features: cka, svcca, pwcca or procrustes."
    )
    depth = Trait(flag, False, help="Whether the depth profile is shown.")
    feature = Trait(optional(integer), help="The feature that is shown up close, or None.")
    transform = Trait(text, help="The name of the transform.")
    range = Trait(interval, help="The transform's (low, high).")
    steps = Trait(integer, help="How many values to take from the range.")
    border = Trait(
        name_in(BORDERS), "fill", help="What shows where a built-in transform moves the image."
    )
    interpolation = Trait(
        name_in(INTERPOLATIONS),
        "bilinear",
        help="How a built-in transform samples the moved image.",
    )

    def __init__(
        self,
        workspace: Workspace,
        *,
        divergence: Divergence,
        samples: int | None,
        depth: bool,
        background: bool | None,
        state: object,
    ) -> None:
        super().__init__(workspace.options.rows, background)
        self._workspace = workspace
        self._ranges = {name: _range_of(sweep) for name, sweep in workspace.sweeps.items()}
        self._unvisited_sweeps = dict(workspace.given_sweeps)
        self._sample_counts = dict.fromkeys(workspace.datasets, samples)
        # Only a run can tell these two: the number of features, and the names of pseudo-labels.
        self._width: int | None = None
        self._pseudo_classes: Sequence[str] = ()
        self._open_changes = 1  # Nothing is updated before the widget is whole.
        self.observe(self._changed, [*TRAITS, "_window"])
        try:
            self.model, self.layer = next(iter(workspace.models)), workspace.study_options.layer
            self.transform, self.data = next(iter(workspace.sweeps)), next(iter(workspace.datasets))
            self.l1_ratio, self.measure = workspace.options.l1_ratio, workspace.options.measure
            self.divergence, self.sparsity, self.depth = divergence, -1, depth
            self._initial = {name: getattr(self, name) for name in TRAITS}
            self._set_state(state, TRAITS)
        except Exception:
            self.close()
            raise
        self._open_changes = 0

    def _update(self) -> None:
        """Bring the controls, the work and the views in line with the traits."""
        raise NotImplementedError

    def _requests(self) -> list[Request]:
        """The chosen model's request, then the pinned one's if that is another."""
        geometric = geometry_of(self._workspace.sweeps[self.transform]) is not None
        shown = [(self.model, self.layer)]
        if self.pinned is not None and (self.pinned, self.pinned_layer) not in shown:
            shown.append((self.pinned, self.pinned_layer))
        return [
            Request(
                model=model,
                layer=layer,
                data=self.data,
                samples=self.samples,
                l1_ratio=self.l1_ratio,
                transform=self.transform,
                range=self.range,
                steps=self.steps,
                sampling=(self.border, self.interpolation) if geometric else None,
                measure=self.measure,
            )
            for model, layer in shown
        ]

    def _changed_traits(self) -> dict[str, Any]:
        """The traits that a new explorer with the same arguments would have to be given."""
        changed = {name for name in TRAITS if getattr(self, name) != self._initial[name]}
        if "transform" in changed:
            changed |= {"range", "steps"}
            if self.transform in self._workspace.given_sweeps:
                changed |= {"border", "interpolation"}
        if "model" in changed and self._initial["layer"] is not None:
            changed.add("layer")
        if self.pinned is not None and self.layer is not None:
            changed.add("pinned_layer")
        return {name: getattr(self, name) for name in TRAITS if name in changed}

    def _class_names(self) -> Sequence[str]:
        labels = self._workspace.datasets[self.data].labels
        return labels.names if labels else self._pseudo_classes

    def _step_count(self) -> int:
        return len(self._workspace.sweep(self.transform, self.range, self.steps))

    @contextmanager
    def _one_change(self) -> Iterator[None]:
        """The update waits until all changes inside are made."""
        self._open_changes += 1
        try:
            yield
        finally:
            self._open_changes -= 1
        if self._open_changes == 0:
            self._update()

    def _changed(self, change: Any) -> None:
        with self._one_change():
            self._set_dependents(change.name)

    def _set_dependents(self, changed: str) -> None:
        """Bring along the traits that depend on the one that `changed`."""
        if changed in ("model", "layer"):
            self.feature = self._width = None
        if changed == "model" and not self._has_layer(self.model):
            self.layer = None
        elif changed == "pinned":
            has_layer = self.pinned is not None and self._has_layer(self.pinned)
            self.pinned_layer = self.layer if has_layer else None
        elif changed == "data":
            count, self.class_name = self._sample_counts.get(self.data), None
            count = self._workspace.default_samples(self.data) if count is None else count
            self.samples = self._sample_counts[self.data] = count
        elif changed == "samples":
            self._sample_counts[self.data] = self.samples
        elif changed in ("range", "steps"):
            self.cell, self._ranges[self.transform] = None, self.range
        elif changed == "transform":
            given, self.cell = self._unvisited_sweeps.pop(self.transform, None), None
            steps = self.steps or len(self._workspace.sweeps[self.transform])
            if given and (geometry := geometry_of(given)):
                self.border, self.interpolation = geometry.border, geometry.interpolation
            with self.hold_trait_notifications():
                self.range = self._ranges[self.transform]
                self.steps = len(given) if given else steps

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
        name = proposal.value
        return None if name is None else one_of("model", name, self._workspace.models)

    @traitlets.validate("feature")
    def _valid_feature(self, proposal: Any) -> int | None:
        last = None if self._width is None else self._width - 1
        return None if proposal.value is None else whole("feature", proposal.value, 0, last)

    @traitlets.validate("layer")
    def _valid_layer(self, proposal: Any) -> str | None:
        self._workspace.check_layer(self.model, proposal.value)
        return proposal.value

    @traitlets.validate("pinned_layer")
    def _valid_pinned_layer(self, proposal: Any) -> str | None:
        if self.pinned is not None:
            self._workspace.check_layer(self.pinned, proposal.value)
        elif proposal.value is not None:
            raise ValueError("pinned_layer is the layer of the pinned model. Set pinned first.")
        return proposal.value

    @traitlets.validate("data")
    def _valid_data(self, proposal: Any) -> str:
        return one_of("data", proposal.value, self._workspace.datasets)

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str:
        name = one_of("transform", proposal.value, self._workspace.sweeps)
        if name in self._unvisited_sweeps:
            self._workspace.sweep(name, self._ranges[name], len(self._unvisited_sweeps[name]))
        return name

    @traitlets.validate("range")
    def _valid_range(self, proposal: Any) -> tuple[float, float]:
        self._workspace.sweep(self.transform, proposal.value, self.steps)
        return proposal.value

    @traitlets.validate("steps")
    def _valid_steps(self, proposal: Any) -> int:
        self._workspace.sweep(self.transform, self.range, whole("steps", proposal.value, 2))
        return proposal.value

    @traitlets.validate("samples")
    def _valid_samples(self, proposal: Any) -> int:
        return self._workspace.check_samples(self.data, proposal.value)


def _range_of(sweep: Sweep) -> tuple[float, float]:
    return float(sweep.values.min()), float(sweep.values.max())
