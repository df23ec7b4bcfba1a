"""The calls that return the numbers of the layer-by-layer views."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from tqdm.auto import tqdm

from invwidgets.data.frame import check_size
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import order_of
from invwidgets.features.reader import Recall
from invwidgets.layerwise.depth import DepthProfile, profiles
from invwidgets.layerwise.pair import Comparison, comparisons
from invwidgets.layerwise.reader import Layers, Responses, Setting, are_responses, image_count
from invwidgets.models.names import model_name
from invwidgets.models.wrapper import Model, prepare_model
from invwidgets.notes import kind_of
from invwidgets.options import ExtractionOptions
from invwidgets.runtime.devices import resolve_device, within_cores
from invwidgets.runtime.progress import never_cancelled
from invwidgets.similarity.names import MEASURES
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import one_of, passes_options_to, whole

T = TypeVar("T", DepthProfile, Comparison)


def layerwise_options(
    sides: Sequence[Any],
    data: Any,
    sweep: Sweep | None,
    measure: str,
    private: bool = False,
    /,
    *,
    pool: str = "auto",
    preprocess: Any = None,
    size: Any = None,
    layout: str | None = None,
    skip_broken: bool = False,
    precision: str = "float32",
    cache: bool = True,
    cache_key: Any = None,
    samples: int | None = None,
    device: str | torch.device = "auto",
    seed: int = 0,
) -> tuple[Setting, list[ExtractionOptions]]:
    """Check the shared options. Returns the setting, and how the images reach each side."""

    def for_each(option: Any) -> list[Any]:
        apart = isinstance(option, list) and len(option) == len(sides) == 2
        return option if apart else [option] * len(sides)

    taps = [
        ExtractionOptions(
            None, pool, own, check_size(side), None, skip_broken, precision, cache, key
        )
        for own, side, key in zip(*map(for_each, (preprocess, size, cache_key)), strict=True)
    ]
    sweep = rotation() if sweep is None else check_sweep(sweep)
    measure, where = one_of("measure", measure, MEASURES), resolve_device(device)
    images = load_images(data, layout, private=private)
    order = order_of(images, None, 0, whole("seed", seed, 0)).indices
    models = [side for side in sides if not are_responses(side)]
    count = image_count(samples, models, images, taps[0])
    return Setting(images, order, count, sweep, measure, where), taps


@passes_options_to(layerwise_options)
def depth_profile(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layers: Sequence[str] | None = None,
    measure: str = "cka",
    progress: bool = True,
    **options: Any,
) -> DepthProfile:
    """Each layer's similarity to itself on the untransformed images, at each value of a sweep.

    Args:
        layers: Names from `named_modules()`. None takes the model's blocks.
        measure: "cka", which is debiased, "svcca", "pwcca" or "procrustes".
        options: As in `analyze`: pool, preprocess, size, layout, skip_broken, precision, cache,
            cache_key, samples, device and seed.
    """
    name = model_name(model)
    setting, (tap,) = layerwise_options([model], data, sweep, measure, **options)
    with within_cores():
        side = Layers(name, prepare_model(model, setting.device), layers, tap, setting, Recall())
        return _last(profiles(side, setting, never_cancelled), setting.sweep, progress)


@passes_options_to(layerwise_options)
def compare_models(
    first: Any,
    second: Any,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layers: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    measure: str = "cka",
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Every layer of one model against every layer of another, at each value of a sweep.

    Args:
        first: A model; or responses with a row for each image of `data`, as a matrix or a dict
            of named matrices.
        second: The same.
        layers: The names for each side. None takes a model's blocks.
        options: As in `depth_profile`. `preprocess`, `size` and `cache_key` may be a list of two,
            one for each side.
    """
    sides, names = (first, second), [side_name(first), side_name(second)]
    setting, taps = layerwise_options(sides, data, sweep, measure, **options)
    with within_cores():
        left, right = (
            Responses(name, side, setting)
            if are_responses(side)
            else Layers(name, prepare_model(side, setting.device), chosen, tap, setting, Recall())
            for name, side, chosen, tap in zip(names, sides, two_lists(layers), taps, strict=True)
        )
        return _last(
            comparisons(left, right, setting, never_cancelled, lambda: 0), setting.sweep, progress
        )


def side_name(side: Any) -> str:
    """What to call a model or responses."""
    return "responses" if are_responses(side) else model_name(side)


def two_lists(layers: Any) -> tuple[Any, Any]:
    """`layers=` for two sides."""
    if not isinstance(layers, tuple | list) or len(layers) != 2:
        raise TypeError(f"layers must be a pair of lists of names, or of None, not {layers!r}.")
    return layers[0], layers[1]


def _last(steps: Iterator[T], sweep: Sweep, progress: bool) -> T:
    shown = tqdm(steps, sweep.name, len(sweep), False, unit=" transforms", disable=not progress)
    found: T = deque(shown, maxlen=1)[0]
    if found.notes and kind_of(found.notes[0]) == "too_few_samples":
        warnings.warn(found.notes[0], stacklevel=4)
    return found
