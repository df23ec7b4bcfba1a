"""What one explorer has to choose from: its models, images and transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from invwidgets.analysis.options import Fitting, Tap
from invwidgets.checks import one_of
from invwidgets.data.images import load_images
from invwidgets.data.sampling import Sample, arrange, take
from invwidgets.models.recipes import builtin_models, model_name
from invwidgets.transforms.sweep import Sweep, brightness, check_sweep, resample, rotation, scaling

if TYPE_CHECKING:
    from invwidgets.models.custody import Model

# With more steps, a snapshot of two models would pass 1 MB.
MAX_STEPS = 121


@dataclass(frozen=True)
class Request:
    """The choices that take work to answer."""

    model: str
    layer: str | None
    transform: str
    range: tuple[float, float]
    steps: int
    samples: int
    l1_ratio: float


class Workspace:
    """The checked arguments of `explore`. With the defaults, making it does not import torch."""

    def __init__(
        self,
        model: Any,
        data: Any,
        sweep: Any,
        groups: Any,
        tap: Tap,
        fitting: Fitting,
        device: object,
    ) -> None:
        self.tap, self.fitting, self.device = tap, fitting, device
        if device != "auto":
            from invwidgets.models.devices import resolve_device

            resolve_device(device)
        self.models = _named(model)
        given = [] if sweep is None else sweep if isinstance(sweep, list | tuple) else [sweep]
        self.given_sweeps = {check_sweep(each).name: each for each in given}
        if len(self.given_sweeps) < len(given):
            raise ValueError("Two sweeps have the same name. Give each its own name=.")
        usual = {each.name: each for each in (rotation(), brightness(), scaling())}
        self.sweeps: dict[str, Sweep] = self.given_sweeps | usual | self.given_sweeps
        self.data = load_images(data, private=True)
        self._order = arrange(self.data.labels, groups, fitting.holdout, fitting.seed)

    def sweep(self, transform: str, span: tuple[float, float], steps: int) -> Sweep:
        """The named transform over `span`."""
        if steps > MAX_STEPS:
            raise ValueError(
                f"The explorer draws at most {MAX_STEPS} steps, not {steps}. Take fewer, or use "
                "analyze()."
            )
        return resample(self.sweeps[one_of("transform", transform, self.sweeps)], *span, steps)

    def sample(self, count: int) -> Sample:
        """The first `count` images."""
        return take(self._order, self.data.labels, count, self.fitting.holdout)

    def check_layer(self, model: str, layer: object) -> None:
        """Refuse a layer that the named model does not have."""
        if layer is not None:
            from invwidgets.models.builtin import load_builtin
            from invwidgets.models.custody import unwrapped
            from invwidgets.models.layers import check_layer_name

            found = self.models[model]
            check_layer_name(
                layer, load_builtin(found) if isinstance(found, str) else unwrapped(found)
            )


def _named(model: Any) -> dict[str, Model]:
    if model is None:
        model = builtin_models()
    if isinstance(model, Mapping):
        if any(hasattr(value, "shape") for value in model.values()):
            raise TypeError("model is a state dict. Load it into its module, and pass the module.")
        named = {str(name): each for name, each in model.items() if model_name(each)}
    else:
        named = {}
        for number, each in enumerate(model if isinstance(model, list | tuple) else [model], 1):
            name = model_name(each)
            named[f"{name} ({number})" if name in named else name] = each
    if not named:
        raise ValueError("There is no model to explore. Give one, or None for the built-in ones.")
    return named
