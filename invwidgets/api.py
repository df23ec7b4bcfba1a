"""The entry points. They import torch only when called, so that the explorer appears first."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from invwidgets.analysis.options import Fitting, Tap
from invwidgets.checks import known_keywords, numeric
from invwidgets.data.images import load_images
from invwidgets.data.labels import encode_labels
from invwidgets.data.sampling import arrange, default_count, take
from invwidgets.measures.names import Divergence
from invwidgets.models.recipes import model_name
from invwidgets.transforms.sweep import Sweep, check_sweep, rotation

if TYPE_CHECKING:
    import torch

    from invwidgets.analysis.sources import Source
    from invwidgets.models.custody import Model
    from invwidgets.result import Result
    from invwidgets.widgets.explorer import Explorer


@known_keywords
def analyze(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    holdout: float = 0.25,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> Result:
    """Test how invariant a model's features are under a sweep.

    Args:
        model: A built-in name, a torch module, or a function from images to features.
        data: `(images, labels)`, a dataset or a loader; None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`.
        layer: A name from `named_modules()`, whose output is taken. By default the features are
            what enters the final linear layer, or the model's output if it has none.
        pool: How maps and tokens become vectors: "auto" or "mean", "cls", or "none" to flatten.
        preprocess: Applied to each batch of transformed images, before the model.
        samples: How many images to take. None takes 2,000, or 500 of large images.
        groups: (n,) ids. Images that share one stay on the same side of every split.
        l1_ratio: The elastic net's α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        scale: "global" divides all features by one number, "feature" each by its own.
        holdout: The share of images that layers are scored on, and not fitted on.
        device: "auto", "cpu" or "cuda".
        seed: Fixes which images are taken and held out.
        progress: Whether to show a progress bar.
    """
    from invwidgets.analysis.sources import ModelSource
    from invwidgets.models.custody import hold
    from invwidgets.models.devices import resolve_device

    name, tap = model_name(model), Tap(layer, pool, preprocess)
    sweep = rotation() if sweep is None else check_sweep(sweep)
    fitting = Fitting.checked(l1_ratio, lambdas, scale, holdout, seed)
    where = resolve_device(device)
    images = load_images(data)
    count = default_count(images) if samples is None else samples
    sample = take(arrange(images.labels, groups, holdout, seed), images.labels, count, holdout)
    source = ModelSource(name, hold(model, where), tap, images, sample, sweep, where)
    return _run(source, fitting, where, progress)


@known_keywords
def analyze_features(
    features: Any,
    labels: Any,
    values: Any,
    *,
    reference: Any = None,
    predictions: Any = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    holdout: float = 0.25,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> Result:
    """`analyze`, for features that are already computed. By default it takes all images.

    Args:
        features: (τ, n, d), the features of n images under τ transforms.
        labels: (n,).
        values: (τ,), rising or falling.
        reference: An index into `values`, or the untransformed (n, d) features. None takes the
            value 0, or else 1.
        predictions: (τ, n), the labels that the model's head predicted.
    """
    from invwidgets.analysis.sources import ArraySource
    from invwidgets.models.devices import resolve_device

    fitting = Fitting.checked(l1_ratio, lambdas, scale, holdout, seed)
    where = resolve_device(device)
    array = numeric("features", features)
    if array.ndim != 3:
        raise ValueError(
            f"features must have shape (τ, n, d), not {array.shape}. Stack one (n, d) array for "
            "each transform."
        )
    encoded = encode_labels(labels, array.shape[1])
    count = len(encoded) if samples is None else samples
    sample = take(arrange(encoded, groups, holdout, seed), encoded, count, holdout)
    source = ArraySource(array, encoded, values, reference, predictions, sample)
    return _run(source, fitting, where, progress)


@known_keywords
def explore(
    model: Model | Sequence[Model] | Mapping[str, Model] | None = None,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
    *,
    divergence: Divergence = "response",
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    holdout: float = 0.25,
    device: str | torch.device = "auto",
    seed: int = 0,
    background: bool | None = None,
) -> Explorer:
    """Open the explorer. The other options are those of `analyze`.

    Args:
        model: One model, a list, or a dict from names to models; None offers the built-in ones.
        sweep: The sweep to start with, or several. Rotation, brightness and scaling are always
            on offer.
        divergence: The one to start with. A function joins the four built-in ones.
        background: Whether to work in a thread. None does, except where nothing would show its
            updates: in a headless run, Colab and marimo.
    """
    from invwidgets.widgets.explorer import Explorer
    from invwidgets.widgets.workspace import Workspace

    fitting = Fitting.checked(l1_ratio, lambdas, scale, holdout, seed)
    tap = Tap(layer, pool, preprocess)
    workspace = Workspace(model, data, sweep, groups, tap, fitting, device)
    return Explorer(workspace, divergence, samples, background)


def _run(source: Source, fitting: Fitting, device: torch.device, progress: bool) -> Result:
    from tqdm.auto import tqdm

    from invwidgets.analysis.pipeline import Analysis
    from invwidgets.result import Result
    from invwidgets.sparse.fit import NOT_CONVERGED

    subject = source.subject
    with tqdm(
        desc=subject.transform,
        total=len(subject.values),
        unit=" transforms",
        leave=False,
        disable=not progress,
    ) as bar:
        analysis = Analysis(source, fitting, device)
        for _ in analysis.steps():
            bar.update()
        result = Result(analysis.snapshot())
    if not result.converged:
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=4)
    return result
