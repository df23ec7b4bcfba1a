"""`depth_profile` and `compare_models`."""

import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from invwidgets.data.sampling import MIN_IMAGES, order_of
from invwidgets.features.cache import FeatureCache
from invwidgets.layerwise.comparisons import Comparison, DepthProfile, comparisons, profiles
from invwidgets.layerwise.sides import LayerwiseInputs, ModelLayers, Responses, Side, are_responses
from invwidgets.models.adapters import Model, model_name
from invwidgets.notes import kind_of
from invwidgets.options import StudyOptions, select
from invwidgets.runtime.bars import progress_bar
from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.placement import Placement
from invwidgets.runtime.progress import never_cancelled
from invwidgets.similarity.names import MEASURES
from invwidgets.study import open_study, read_data, sample_size
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import one_of, takes_options, whole

T = TypeVar("T", DepthProfile, Comparison)

# For two sides, each of these may be a list of two.
_OPTIONS_OF_A_SIDE = ("preprocess", "size", "cache_key")


def layerwise_inputs(
    sides: Sequence[Any],
    data: Any,
    sweep: Sweep | None,
    measure: str,
    given: Mapping[str, Any],
    private: bool = False,
) -> tuple[LayerwiseInputs, list[StudyOptions]]:
    """Check a comparison's arguments. Returns what its sides share, and the options of each.

    With `private`, later changes to the user's arrays do not reach the comparison.
    """
    pairs = {
        name: given[name]
        for name in _OPTIONS_OF_A_SIDE
        if isinstance(given.get(name), list) and len(given[name]) == len(sides) == 2
    }
    options = [
        select(StudyOptions, {**given, **{name: pair[index] for name, pair in pairs.items()}})
        for index in range(len(sides))
    ]
    sweep = rotation() if sweep is None else check_sweep(sweep)
    dataset = read_data(data, options[0], private)
    counts = [sample_size(each, dataset, options[0]) for each in sides if not are_responses(each)]
    count = min(counts, default=options[0].samples or len(dataset))
    if not MIN_IMAGES <= whole("samples", count, 0) <= len(dataset):
        raise ValueError(
            f"{count} samples are asked for, of {len(dataset)} images. Give at least {MIN_IMAGES} "
            "images, and no more samples than images."
        )
    inputs = LayerwiseInputs(
        images=dataset,
        order=order_of(dataset, options[0].seed).indices,
        count=count,
        sweep=sweep,
        measure=one_of("measure", measure, MEASURES),
        device=Placement(options[0].device).device,
    )
    return inputs, options


@takes_options(StudyOptions)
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

    Nothing is scored, so the options of a task have no effect.

    >>> iw.depth_profile("no-augmentation", sweep=iw.blur(steps=2), samples=100).matrix.shape
    (5, 2)

    Args:
        layers: Names from `named_modules()`. None takes the model's blocks.
        measure: "cka", which is debiased, "svcca", "pwcca" or "procrustes".
        progress: Whether to show a progress bar.
    """
    inputs, (settings,) = layerwise_inputs([model], data, sweep, measure, options)
    study = open_study(model, inputs.images, settings)
    with within_cores():
        side = ModelLayers(study, inputs, FeatureCache(), layers)
        return _last(profiles(side, inputs, never_cancelled), inputs.sweep, progress)


@takes_options(StudyOptions)
def compare_models(
    first: Any,
    second: Any = None,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layers: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    measure: str = "cka",
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Every layer of one model against every layer of another, at each value of a sweep.

    `preprocess`, `size` and `cache_key` may be a list of two, one for each side.

    >>> pair = "no-augmentation", "full-rotation"
    >>> iw.compare_models(*pair, sweep=iw.rotation(steps=3), samples=100).matrix.shape
    (3, 5, 5)

    Args:
        first: A model; or responses with a row for each image of `data`, as a matrix or a dict
            of named matrices. A dict of two names and models gives both sides; of one, this side.
        second: Another model, or other responses.
        layers: The names for each side. None takes a model's blocks.
        progress: Whether to show a progress bar.
    """
    names, given = named_sides(first, second)
    inputs, settings = layerwise_inputs(given, data, sweep, measure, options)
    layer_names, cache = check_layer_pair(layers), FeatureCache()

    def side(index: int) -> Side:
        if are_responses(given[index]):
            return Responses(names[index], given[index], inputs)
        study = open_study(given[index], inputs.images, settings[index], names[index])
        return ModelLayers(study, inputs, cache, layer_names[index])

    with within_cores():
        return _last(comparisons(side(0), side(1), inputs, never_cancelled), inputs.sweep, progress)


def named_sides(first: Any, second: Any) -> tuple[list[str], list[Any]]:
    """Two different names, and the two sides. Either may come as a dict from names to models."""
    entries: list[tuple[str, Any]] = []
    for side in (first, second):
        if is_dict_of_models(side):
            entries += [(str(name), model) for name, model in side.items() if model_name(model)]
        elif side is not None:
            entries.append(("responses" if are_responses(side) else model_name(side), side))
    if len(entries) != 2:
        raise ValueError(
            f"A comparison takes two sides, not {len(entries)}. Give two models, or one dict of "
            "two names and models; with a dict, pass data= by name."
        )
    names, sides = map(list, zip(*entries, strict=True))
    if names[0] == names[1]:
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    return names, sides


def is_dict_of_models(side: Any) -> bool:
    """Whether `side` names models, and not matrices of responses."""
    return isinstance(side, Mapping) and bool(side) and not any(map(are_responses, side.values()))


def check_layer_pair(layers: Any) -> tuple[Any, Any]:
    """The two entries of `layers=`, one for each side."""
    if not isinstance(layers, tuple | list) or len(layers) != 2:
        raise TypeError(f"layers must be a pair of lists of names, or of None, not {layers!r}.")
    return layers[0], layers[1]


def _last(steps: Iterator[T], sweep: Sweep, progress: bool) -> T:
    """Run all `steps` behind a progress bar, and warn if the last has too few images."""
    shown = progress_bar(steps, sweep.name, len(sweep), unit=" values", shown=progress)
    found: T = deque(shown, maxlen=1)[0]
    for note in found.notes:
        if kind_of(note) == "too_few_samples":
            warnings.warn(note, stacklevel=4)
    return found
