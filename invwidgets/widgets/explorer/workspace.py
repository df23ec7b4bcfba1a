"""What one explorer has to choose from: its models, images and transforms."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from invwidgets.analysis.size import default_samples
from invwidgets.data.dataset import ImageSet
from invwidgets.data.sampling import Sample, order_of, take
from invwidgets.models.names import is_hub_name, model_name
from invwidgets.models.recipes import builtin_models
from invwidgets.options import ExtractionOptions, FitOptions
from invwidgets.transforms.builtin import SWEEPS, Operation, geometry_of, resample
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import one_of
from invwidgets.widgets.inputs import even_stops

if TYPE_CHECKING:
    from invwidgets.models.wrapper import Model

# With more steps, the cards of two models would pass 1 MB.
MAX_EXPLORER_STEPS = 121


@dataclass(frozen=True, kw_only=True)
class Request:
    """The choices that take work to answer."""

    model: str
    layer: str | None
    data: str
    samples: int
    l1_ratio: float
    transform: str
    range: tuple[float, float]
    steps: int
    sampling: tuple[str, str] | None  # the border and interpolation, where they apply
    measure: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images, in the order in which analyses take them."""

    images: ImageSet
    order: Sample
    skip_broken: bool


class Workspace:
    """The checked arguments of `explore`. With the defaults, making it does not import torch."""

    def __init__(
        self,
        model: Any,
        sweep: Any,
        extraction: ExtractionOptions,
        options: FitOptions,
        device: object,
    ) -> None:
        self.extraction, self.options, self.device = extraction, options, device
        if device != "auto":
            from invwidgets.runtime.devices import resolve_device

            resolve_device(device)
        self.models = _models_by_name(model)
        given = [] if sweep is None else sweep if isinstance(sweep, list | tuple) else [sweep]
        self.given_sweeps = {check_sweep(each).name: each for each in given}
        if len(self.given_sweeps) < len(given):
            raise ValueError("Two sweeps have the same name. Give each its own name=.")
        built_in = {name: make() for name, make in SWEEPS.items()}
        self.sweeps: dict[str, Sweep] = self.given_sweeps | built_in | self.given_sweeps
        self.datasets: dict[str, Dataset] = {}
        self.remarks: dict[str, str] = {}  # a sentence to show with some of the models

    def add_data(self, images: ImageSet, groups: Any, skip_broken: bool) -> str:
        """Offer `images`, if they are enough. Returns their name."""
        holdout, name = self.options.holdout, images.origin
        order = order_of(images, groups, holdout, self.options.seed)
        take(order, images.labels, len(order), holdout)
        if images.raw:  # The built-in transforms need images.
            self.sweeps = dict(self.given_sweeps) or self.sweeps
        if name in self.datasets:
            name = f"{name} ({len(self.datasets) + 1})"
        self.datasets[name] = Dataset(images, order, skip_broken)
        return name

    def add_model(self, model: Model, name: str | None) -> str:
        """Offer `model`, under a name that is still free. Returns that name."""
        own = model_name(model)
        wanted = own if name is None else str(name)
        names = (f"{wanted} {number}" if number > 1 else wanted for number in itertools.count(1))
        name = next(each for each in names if each not in self.models)
        self.models[name] = model
        return name

    def default_samples(self, data: str) -> int:
        """How many images to start with, so that the slowest model can bear them."""
        images = self.datasets[data].images
        return min(
            default_samples(model, images, self.extraction.size) for model in self.models.values()
        )

    def check_samples(self, data: str, count: int) -> int:
        """Refuse too few or too many images."""
        dataset = self.datasets[data]
        return len(take(dataset.order, dataset.images.labels, count, self.options.holdout))

    def sweep(self, transform: str, span: tuple[float, float], steps: int) -> Sweep:
        """The named transform over `span`."""
        if steps > MAX_EXPLORER_STEPS:
            raise ValueError(
                f"The explorer draws at most {MAX_EXPLORER_STEPS} steps, not {steps}. Take fewer, "
                "or use analyze()."
            )
        return resample(self.sweeps[one_of("transform", transform, self.sweeps)], *span, steps)

    def stops(self, transform: str, span: tuple[float, float]) -> list[float]:
        """The rising values that the slider of the named transform's range offers, with `span`."""
        sweep = self.sweeps[transform]
        values = sweep.values.astype(float).tolist()
        usual = even_stops(*sweep.fn.kind.track) if isinstance(sweep.fn, Operation) else values
        return sorted({*usual, values[0], values[-1], *span})

    def sweep_of(self, request: Request) -> Sweep:
        """The sweep that `request` asks for, with its border and interpolation."""
        sweep = self.sweep(request.transform, request.range, request.steps)
        geometry = geometry_of(sweep)
        if geometry is None or request.sampling in (
            None,
            (geometry.border, geometry.interpolation),
        ):
            return sweep
        assert request.sampling is not None
        geometry = replace(geometry, border=request.sampling[0], interpolation=request.sampling[1])
        fitted = geometry.over(*request.range, request.steps).fn
        return Sweep(fitted, sweep.values, sweep.name, sweep.unit, sweep.identity)

    def extraction_of(self, request: Request) -> ExtractionOptions:
        """How the images of `request` reach its layer."""
        skip_broken = self.datasets[request.data].skip_broken
        return replace(self.extraction, layer=request.layer, skip_broken=skip_broken)

    def fit_options_of(self, request: Request) -> FitOptions:
        """How the features of `request` are fitted and compared."""
        return replace(self.options, l1_ratio=request.l1_ratio, measure=request.measure)

    def check_layer(self, model: str, layer: object) -> None:
        """Refuse a layer that the named model does not have, if that takes no download."""
        found = self.models[model]
        if layer is None or (is_hub_name(found) and isinstance(layer, str)):
            return
        import torch

        from invwidgets.models.layers import check_layer_name
        from invwidgets.models.wrapper import prepare_model, unwrapped

        ready = isinstance(found, torch.nn.Module) or is_hub_name(found)
        check_layer_name(
            layer, unwrapped(found) if ready else prepare_model(found, torch.device("cpu")).call
        )


def _models_by_name(model: Any) -> dict[str, Model]:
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
