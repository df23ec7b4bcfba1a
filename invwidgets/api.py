"""`analyze`, `analyze_features` and `load`. They refuse bad arguments before importing torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.analysis.size import AnalysisSize, check_analysis_size, default_samples
from invwidgets.data.labels import encode_labels
from invwidgets.data.loading import expected_for, load_images
from invwidgets.data.sampling import arrange, order_of, take
from invwidgets.models.names import model_name
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import ExtractionOptions, FitOptions, select
from invwidgets.runtime.progress import ProgressTracker, never_cancelled
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import known_keywords, numeric

if TYPE_CHECKING:
    import torch

    from invwidgets.analysis.findings import AnalysisInfo, Findings
    from invwidgets.analysis.sources import ModelSweep, Source
    from invwidgets.models.wrapper import Model
    from invwidgets.result import Result


@known_keywords
def analyze(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    task: str = "auto",
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    size: int | tuple[int, int] | None = None,
    head_classes: Sequence[Any] | Mapping[Any, Any] | None = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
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
        data: `(images, labels)`, images alone, a dataset, a loader, a data frame, or the path of
            a folder, ZIP file or table. For files, `labels` may be a function of a file's path.
            None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`.
        task: What the model is for, and so what the measured answer is about: "classification",
            "embedding", "verification" or "segmentation", as in `check`. "auto" tries the model,
            and names what it assumes.
        layer: A name from `named_modules()`, whose output is taken. By default the features are
            what enters the final linear layer, or the model's output if it has none.
        pool: How maps and tokens become vectors: "auto" or "mean", "cls", or "none" to flatten.
            "channels_first" and "channels_last" take the mean, and say where the channels are.
        preprocess: Applied to each batch of transformed images, before the model. It replaces
            a library model's own preprocessing, and may be a transformers image processor or
            torchvision's `weights.transforms()`.
        size: The side, or (height, width), at which images are transformed. None follows the
            model's preprocessing, or else keeps arrays as they are and brings photos to 224.
        head_classes: The head's classes in the order of its outputs, or a dict from each label
            to its outputs, by index or name. None matches them by name where it can.
        layout: "NCHW", "NHWC" or "NHW", if an array's shape leaves that open. "raw" passes
            inputs that are no images through as they are, to a sweep of your own.
        value_range: The stored values that are (black, white), such as (0, 4095) for 12-bit data.
            Unsigned integers of 8 or 16 bits and floats from 0 to 1 need none.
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
    arguments = dict(locals())
    name, sweep = model_name(model), rotation() if sweep is None else check_sweep(sweep)
    extraction, options = select(ExtractionOptions, arguments), select(FitOptions, arguments)
    images = load_images(data, layout, value_range, expects=expected_for(task))
    order = order_of(images, groups, holdout, seed)
    count = default_samples(model, images, extraction.size) if samples is None else samples
    count = len(take(order, images.labels, count, holdout))
    classes = len(images.labels.names) if images.labels else 0
    # What is too large for any model is refused before one is loaded, or torch imported.
    check_analysis_size(
        AnalysisSize(images=count, steps=len(sweep), lambdas=options.rows, classes=classes)
    )

    from invwidgets.analysis.classification import task_name
    from invwidgets.analysis.sources import ModelSource, ModelSweep
    from invwidgets.analysis.thumbnails import with_thumbnails
    from invwidgets.checks.for_analysis import with_task_scores
    from invwidgets.features.cache import WIDGET_MEMORY_BYTES, FeatureCache
    from invwidgets.features.reader import FeatureReader
    from invwidgets.models.wrapper import prepare_model
    from invwidgets.result import Result
    from invwidgets.runtime.devices import resolve_device, within_cores

    prepared = prepare_model(model, resolve_device(device))
    is_read_twice = task_name(prepared, images, extraction) == "embedding"
    kept = FeatureCache(WIDGET_MEMORY_BYTES if is_read_twice else 0)
    with within_cores():
        reader = FeatureReader(
            prepared, images, extraction, kept, order=order.indices, trial_sweep=sweep
        )
        swept = ModelSweep(name, reader, sweep, order, count, options)
        _decode(swept, progress)
        findings = _run(
            lambda: ModelSource(swept, never_cancelled),
            swept.info,
            swept.progress,
            options,
            progress,
        )
        warn_of_misleading_scores(findings.notes)
        findings = with_task_scores(findings, swept, never_cancelled)
        return Result(with_thumbnails(findings, reader.inputs, sweep))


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
        features: (τ, n, d), the features of n images at τ values of a transform.
        labels: (n,).
        values: (τ,), rising or falling.
        reference: An index into `values`, or the untransformed (n, d) features. None takes the
            value 0, or else 1.
        predictions: (τ, n), the labels that the model's head predicted.
    """
    options = select(FitOptions, locals())
    array = numeric("features", features)
    if array.ndim != 3:
        raise ValueError(
            f"features must have shape (τ, n, d), not {array.shape}. Stack one (n, d) array for "
            "each value."
        )
    encoded = encode_labels(labels, array.shape[1])
    count = len(encoded) if samples is None else samples
    sample = take(arrange(encoded, len(encoded), groups, holdout, seed), encoded, count, holdout)
    size = AnalysisSize(
        images=count,
        steps=len(array),
        lambdas=options.rows,
        classes=len(encoded.names),
        width=array.shape[2],
        feature_bytes=4 if array.dtype in (np.float16, np.float32) else 8,
    )
    check_analysis_size(size)

    from invwidgets.analysis.sources import ArraySource
    from invwidgets.result import Result
    from invwidgets.runtime.devices import resolve_device, within_cores

    source = ArraySource(
        array,
        encoded,
        values,
        reference=reference,
        predictions=predictions,
        sample=sample,
        device=resolve_device(device),
    )
    with within_cores():
        return Result(_run(lambda: source, source.info, source.progress, options, progress))


def load(path: str | os.PathLike[str]) -> Any:
    """Read the `Result` or the audit that its `save` wrote. `explore(result)` opens a result."""
    from invwidgets.analysis.storage import load_findings
    from invwidgets.audits.result import Audit
    from invwidgets.audits.storage import FORMAT, load_audit
    from invwidgets.result import Result
    from invwidgets.runtime.container import format_of

    return Audit(load_audit(path)) if format_of(path) == FORMAT else Result(load_findings(path))


def _decode(model: ModelSweep, show_progress: bool) -> None:
    """Decode the images of an analysis, behind a progress bar if that takes a while."""
    from tqdm.auto import tqdm

    tracker = model.progress
    with tqdm(
        desc="reading",
        total=model.count,
        unit=" images",
        delay=0.5,
        leave=False,
        disable=not show_progress,
    ) as bar:
        tracker.on_change = lambda: bar.update((tracker.decoded or bar.n) - bar.n)
        model.decode(model.count, never_cancelled)
        bar.n = bar.total  # In a notebook, a bar that ends short stays on the page, in red.


def _run(
    open_source: Callable[[], Source],
    info: AnalysisInfo,
    tracker: ProgressTracker,
    options: FitOptions,
    show_progress: bool,
) -> Findings:
    """Run a whole analysis behind a progress bar, and warn of what makes it unreliable."""
    from tqdm.auto import tqdm

    from invwidgets.analysis.pipeline import Analysis, no_op_warning
    from invwidgets.sparse.fit import NOT_CONVERGED

    steps = len(info.values)
    with tqdm(
        desc=info.transform,
        total=steps,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left]",
        smoothing=0.05,
        leave=False,
        disable=not show_progress,
    ) as bar:

        def advance() -> None:
            if (ahead := steps * tracker.done / tracker.total - bar.n) > 1e-6:
                bar.update(ahead - 1e-9)  # Rounding must not carry it past its total.

        tracker.on_change = advance
        analysis = Analysis(open_source(), options)
        for _ in analysis.steps():
            pass
        findings, bar.n = analysis.snapshot(), steps
    if not findings.converged:
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=4)
    if warning := no_op_warning(info, findings.no_op):
        warnings.warn(warning, stacklevel=4)
    return findings
