"""The entry points. They import torch only when called, so that the explorer appears first."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from invwidgets.data.dataset import encode_labels
from invwidgets.data.frame import check_size
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import arrange, order_of, take
from invwidgets.metrics.names import Divergence
from invwidgets.models.names import model_name
from invwidgets.options import ExtractionOptions, FitOptions, usual_count
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import known_keywords, numeric

if TYPE_CHECKING:
    import torch

    from invwidgets.analysis.findings import Findings
    from invwidgets.analysis.source import Source
    from invwidgets.models.wrapper import Model
    from invwidgets.result import Result
    from invwidgets.widgets.explorer.viewer import Viewer
    from invwidgets.widgets.explorer.widget import Explorer


@known_keywords
def analyze(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    size: int | tuple[int, int] | None = None,
    head_classes: Sequence[Any] | Mapping[Any, Any] | None = None,
    layout: str | None = None,
    skip_broken: bool = False,
    precision: str = "float32",
    cache: bool = True,
    cache_key: str | None = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    gain: str = "auto",
    holdout: float = 0.25,
    measure: str = "cka",
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> Result:
    """Test how invariant a model's features are under a sweep.

    Args:
        model: A torch module, a function from images to features, a fitted scikit-learn
            estimator, a built-in name, or "timm:NAME", "torchvision:NAME" or "hf:REPOSITORY".
        data: `(images, labels)`, images alone, a dataset, a loader, or the path of a folder, ZIP
            file or CSV table; None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`.
        layer: A name from `named_modules()`, whose output is taken. By default the features are
            what enters the final linear layer, or the model's output if it has none.
        pool: How maps and tokens become vectors: "auto" or "mean", "cls", or "none" to flatten.
        preprocess: Applied to each batch of transformed images, before the model. It replaces
            a library model's own recipe, and may be a transformers image processor or
            torchvision's `weights.transforms()`.
        size: The side, or (height, width), at which images are transformed. None follows the
            model's recipe, or else keeps arrays as they are and brings photos to 224.
        head_classes: The head's classes in the order of its outputs, or a dict from each label
            to its outputs, by index or name. None matches them by name where it can.
        layout: "NCHW", "NHWC" or "NHW", if an array's shape leaves that open.
        skip_broken: Whether to leave out images that cannot be read. The notes name them.
        precision: "bfloat16" or "float16" runs the model under autocast, which moves the numbers.
        cache: Whether to keep slow features on disk, so that a later run or kernel finds them.
        cache_key: Lets a plain function's features be cached. Change it when the function changes.
        samples: How many images to take. None takes 2,000, or 500 of large images.
        groups: (n,) ids. Images that share one stay on the same side of every split.
        l1_ratio: The elastic net's α, above 0 and at most 1.
        lambdas: How many values of λ to choose, or the values.
        scale: "global" divides all features by one number, "feature" each by its own.
        gain: "remove" divides each value's features by their overall spread, against the
            reference's, before layers are fitted. "auto" does so for brightness; "keep" never.
        holdout: The share of images that layers are scored on, and not fitted on.
        measure: "svcca", "pwcca" or "procrustes" is computed too, and shown in place of CKA.
        device: "auto", "cpu" or "cuda".
        seed: Fixes which images are taken and held out.
        progress: Whether to show a progress bar.
    """
    from invwidgets.analysis.model_source import ModelSource
    from invwidgets.analysis.thumbnails import with_thumbnails
    from invwidgets.features.inputs import InputPipeline
    from invwidgets.features.reader import Recall
    from invwidgets.models.wrapper import prepare_model
    from invwidgets.result import Result
    from invwidgets.runtime.devices import resolve_device, within_cores

    name = model_name(model)
    reading = (preprocess, check_size(size), head_classes, skip_broken)
    tap = ExtractionOptions(layer, pool, *reading, precision, cache, cache_key)
    sweep = rotation() if sweep is None else check_sweep(sweep)
    fitting = FitOptions.checked(l1_ratio, lambdas, scale, holdout, seed, measure, gain)
    where = resolve_device(device)
    images = load_images(data, layout)
    order = order_of(images, groups, holdout, seed)
    count = usual_count(model, images, tap) if samples is None else samples
    held = prepare_model(model, where)
    feed = InputPipeline(images, held, tap, sweep, where)
    with within_cores():
        source = ModelSource(name, held, tap, feed, order, count, fitting, Recall())
        return Result(with_thumbnails(_run(source, fitting, where, progress), feed))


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
    gain: str = "auto",
    holdout: float = 0.25,
    measure: str = "cka",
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
    from invwidgets.analysis.array_source import ArraySource
    from invwidgets.result import Result
    from invwidgets.runtime.devices import resolve_device, within_cores

    fitting = FitOptions.checked(l1_ratio, lambdas, scale, holdout, seed, measure, gain)
    where = resolve_device(device)
    array = numeric("features", features)
    if array.ndim != 3:
        raise ValueError(
            f"features must have shape (τ, n, d), not {array.shape}. Stack one (n, d) array for "
            "each transform."
        )
    encoded = encode_labels(labels, array.shape[1])
    count = len(encoded) if samples is None else samples
    sample = take(arrange(encoded, len(encoded), groups, holdout, seed), encoded, count, holdout)
    source = ArraySource(array, encoded, values, reference, predictions, sample, where)
    with within_cores():
        return Result(_run(source, fitting, where, progress))


@known_keywords
def explore(
    model: Model | Sequence[Model] | Mapping[str, Model] | Result | None = None,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
    *,
    divergence: Divergence = "response",
    depth: bool = False,
    state: Mapping[str, Any] | None = None,
    hide: Iterable[str] = (),
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    size: int | tuple[int, int] | None = None,
    head_classes: Sequence[Any] | Mapping[Any, Any] | None = None,
    layout: str | None = None,
    skip_broken: bool = False,
    precision: str = "float32",
    cache: bool = True,
    cache_key: str | None = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    gain: str = "auto",
    holdout: float = 0.25,
    measure: str = "cka",
    device: str | torch.device = "auto",
    seed: int = 0,
    background: bool | None = None,
) -> Explorer | Viewer:
    """Open the explorer. The other options are those of `analyze`.

    Args:
        model: One model, a list, or a dict from names to models; None offers the built-in ones.
            A `Result` opens in the same views, with no model to run.
        sweep: The sweep to start with, or several. The built-in ones are always on offer.
        divergence: The one to start with. A function joins the four built-in ones.
        depth: Whether to start with the depth profile shown.
        state: Traits to start with, by name. An explorer's `code` spells out its own.
        hide: Controls to leave out, for a lesson: the names of traits, or "more", "upload" and
            "code".
        background: Whether to work in a thread. None does, except where nothing would show its
            updates: in a headless run, Colab and marimo.
    """
    given = dict(locals())
    from invwidgets.widgets.explorer.codegen import sources
    from invwidgets.widgets.explorer.widget import Explorer
    from invwidgets.widgets.explorer.workspace import Workspace

    # Importing that module takes torch, and without it there can be no Result.
    if isinstance(model, getattr(sys.modules.get("invwidgets.result"), "Result", ())):
        from invwidgets.widgets.explorer.viewer import Viewer

        if data is not None or sweep is not None or depth or measure != "cka":
            raise ValueError(
                "A result has its own images, sweep and measure, and no model to profile. Leave "
                "out data, sweep, measure and depth."
            )
        return Viewer(cast("Result", model), divergence, state, hide)
    fitting = FitOptions.checked(l1_ratio, lambdas, scale, holdout, seed, measure, gain)
    reading = (preprocess, check_size(size), head_classes, skip_broken)
    tap = ExtractionOptions(layer, pool, *reading, precision, cache, cache_key)
    workspace = Workspace(model, sweep, tap, fitting, device)
    workspace.add_data(load_images(data, layout, private=True), groups, skip_broken)
    arguments = sources(explore, given | {"state": None})
    return Explorer(workspace, divergence, samples, depth, background, state, hide, arguments)


def load(path: str | os.PathLike[str]) -> Result:
    """Read what `Result.save` wrote. `explore(result)` opens it in the explorer's views."""
    from invwidgets.analysis.storage import load_findings
    from invwidgets.result import Result

    return Result(load_findings(path))


def _run(source: Source, fitting: FitOptions, device: torch.device, progress: bool) -> Findings:
    from tqdm.auto import tqdm

    from invwidgets.analysis.pipeline import Analysis, idle_warning
    from invwidgets.sparse.fit import NOT_CONVERGED

    info, meter, quiet = source.info, source.meter, {"leave": False, "disable": not progress}
    with tqdm(desc="reading", total=len(source.sample), unit=" images", delay=0.5, **quiet) as bar:
        source.load(bar.update)
        bar.n = bar.total  # In a notebook, a bar that ends short stays on the page, in red.
    steps, form = len(info.values), "{l_bar}{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left]"
    with tqdm(desc=info.transform, total=steps, bar_format=form, smoothing=0.05, **quiet) as bar:

        def advance() -> None:
            if (ahead := steps * meter.done / meter.total - bar.n) > 1e-6:
                bar.update(ahead - 1e-9)  # Rounding must not carry it past its total.

        analysis = Analysis(source, fitting, device, advance)
        for _ in analysis.steps(advance):
            advance()
        findings, bar.n = analysis.snapshot(), steps
    if not findings.converged:
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=4)
    if warning := idle_warning(info, source.idle):
        warnings.warn(warning, stacklevel=4)
    return findings
