"""What one explorer has to choose from: its models, images and transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from invwidgets.data.dataset import Dataset
from invwidgets.data.sampling import Sample, order_of, take
from invwidgets.models.adapters import model_name
from invwidgets.models.names import builtin_models, is_hub_name
from invwidgets.options import FitOptions, StudyOptions
from invwidgets.study import for_a_library_model, read_data, sample_size
from invwidgets.transforms.builtin import Operation, geometry_of, resample
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import one_of
from invwidgets.widgets.inputs import even_stops
from invwidgets.wording import unused_name

if TYPE_CHECKING:
    from invwidgets.models.adapters import Model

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


class Workspace:
    """The checked arguments of `explore`. With the defaults, making it does not import torch."""

    def __init__(
        self,
        model: Any,
        data: Dataset,
        sweep: Any,
        study_options: StudyOptions,
        options: FitOptions,
    ) -> None:
        self.study_options, self.options = replace(study_options, samples=None), options
        if study_options.device != "auto":
            from invwidgets.runtime.devices import resolve_device

            resolve_device(study_options.device)
        self.models = _models_by_name(model)
        given = [] if sweep is None else sweep if isinstance(sweep, list | tuple) else [sweep]
        self.given_sweeps = {check_sweep(each).name: each for each in given}
        if len(self.given_sweeps) < len(given):
            raise ValueError("Two sweeps have the same name. Give each its own name=.")
        built_in = {each.name: each for each in data.built_in_sweeps()}
        self.sweeps: dict[str, Sweep] = self.given_sweeps | built_in | self.given_sweeps
        if not self.sweeps:
            raise ValueError('The built-in sweeps need images. With layout="raw", pass your own.')
        self.datasets: dict[str, Dataset] = {}
        self._orders: dict[str, Sample] = {}
        self.remarks: dict[str, str] = {}  # a sentence to show with some of the models
        self.remarks_under: dict[tuple[str, str], str] = {}  # the same, under one transform
        self.picked = set[str]()  # the models that were named in the widget
        self.add_data(data)

    def add_data(self, data: Dataset) -> str:
        """Offer `data`, if it has enough images. Returns its name."""
        data, holdout = read_data(data, self.study_options), self.options.holdout
        order, name = order_of(data, self.options.seed, holdout), data.origin
        take(order, data.labels, len(order), holdout)
        if name in self.datasets:
            name = f"{name} ({len(self.datasets) + 1})"
        self.datasets[name], self._orders[name] = data, order
        return name

    def add_model(self, model: Model, name: str | None) -> str:
        """Offer `model`, under a name that is still free. Returns that name."""
        own = model_name(model)
        wanted = own if name is None else str(name)
        name = unused_name(wanted, self.models)
        self.models[name] = model
        return name

    def default_samples(self, data: str) -> int:
        """How many images to start with, so that the slowest model can bear them."""
        dataset = self.datasets[data]
        return min(sample_size(each, dataset, self.study_options) for each in self.models.values())

    def check_samples(self, data: str, count: int) -> int:
        """Refuse too few or too many images."""
        return len(
            take(self._orders[data], self.datasets[data].labels, count, self.options.holdout)
        )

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

    def study_options_of(self, request: Request) -> StudyOptions:
        """How many images `request` takes, and how they reach its layer."""
        options = self.study_options
        options = for_a_library_model(options) if request.model in self.picked else options
        return replace(options, layer=request.layer, samples=request.samples)

    def fit_options_of(self, request: Request) -> FitOptions:
        """How the features of `request` are fitted and compared."""
        return replace(self.options, l1_ratio=request.l1_ratio, measure=request.measure)

    def check_layer(self, model: str, layer: object) -> None:
        """Refuse a layer that the named model does not have, if that takes no download."""
        found = self.models[model]
        if layer is None or (is_hub_name(found) and isinstance(layer, str)):
            return
        import torch

        from invwidgets.models.adapters import adapt
        from invwidgets.models.layers import check_layer_name
        from invwidgets.models.wrapper import unwrapped

        ready = isinstance(found, torch.nn.Module) or is_hub_name(found)
        check_layer_name(
            layer, unwrapped(found) if ready else adapt(found, torch.device("cpu")).call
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
