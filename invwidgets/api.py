"""`analyze`, `analyze_features` and `load`. They refuse bad arguments before importing torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from invwidgets.analysis.size import AnalysisSize, check_analysis_size
from invwidgets.data.labels import encode_labels
from invwidgets.data.sampling import arrange, order_of, take
from invwidgets.models.adapters import Model, model_name
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import AnalysisKeywords, FitKeywords, FitOptions, StudyOptions, select
from invwidgets.runtime.bars import progress_bar
from invwidgets.runtime.progress import ProgressTracker, never_cancelled
from invwidgets.study import open_study, read_data, sample_size
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import numeric, takes_options

if TYPE_CHECKING:
    import torch

    from invwidgets.analysis.findings import AnalysisInfo, Findings
    from invwidgets.analysis.model_sweep import ModelSweep
    from invwidgets.analysis.sources import Source
    from invwidgets.result import Result


@takes_options(StudyOptions, FitOptions)
def analyze(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    progress: bool = True,
    **options: Unpack[AnalysisKeywords],
) -> Result:
    """Score a model at every value of a sweep, and find out what its features do there.

    >>> result = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3), samples=400)
    >>> result.matrix().shape
    (3, 3)

    Args:
        model: A torch module, a function of a batch, a fitted scikit-learn estimator, an ONNX
            session, a .onnx, .pt2 or TorchScript file, a built-in name, or "timm:NAME",
            "torchvision:NAME" or "hf:REPOSITORY".
        data: `(images, labels)`, `(images, masks)`, images alone, a dataset, a loader, a data
            frame, or the path of a folder, ZIP file or table. For files, `labels` may be a
            function of a file's path. None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`.
        progress: Whether to show a progress bar.
    """
    name, sweep = model_name(model), rotation() if sweep is None else check_sweep(sweep)
    settings, fitting = select(StudyOptions, options), select(FitOptions, options)
    dataset = read_data(data, settings)
    count, labels = sample_size(model, dataset, settings), dataset.labels
    # What is too large for any model is refused before one is loaded, or torch imported.
    take(order_of(dataset, settings.seed, fitting.holdout), labels, count, fitting.holdout)
    classes = len(labels.names) if labels else 0
    check_analysis_size(
        AnalysisSize(images=count, steps=len(sweep), lambdas=fitting.rows, classes=classes)
    )

    from invwidgets.analysis.model_source import ModelSource
    from invwidgets.analysis.model_sweep import ModelSweep
    from invwidgets.analysis.thumbnails import with_thumbnails
    from invwidgets.features.cache import FeatureCache
    from invwidgets.result import Result
    from invwidgets.runtime.devices import within_cores

    study = open_study(model, dataset, settings, name, fitting.holdout)
    with within_cores():
        swept = ModelSweep(study, sweep, fitting, FeatureCache())
        swept.check_size()
        _decode(swept, progress)
        swept.check_setup(never_cancelled)
        findings = _run(
            lambda: ModelSource(swept, never_cancelled),
            swept.info,
            swept.progress,
            fitting,
            progress,
        )
        warn_of_misleading_scores(findings.notes)
        return Result(with_thumbnails(findings, swept.reader.inputs, sweep))


@takes_options(FitOptions)
def analyze_features(
    features: Any,
    labels: Any,
    values: Any,
    *,
    reference: Any = None,
    predictions: Any = None,
    samples: int | None = None,
    groups: Any = None,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> Result:
    """`analyze`, for features that are already computed. By default it takes all images.

    >>> features, labels = np.random.default_rng(0).normal(size=(90, 8)), np.arange(90) % 3
    >>> iw.analyze_features([features, features + 1], labels, [0, 1]).cka().shape
    (2, 2)

    Args:
        features: (τ, n, d), the features of n images at τ values of a transform.
        labels: (n,).
        values: (τ,), rising or falling.
        reference: An index into `values`, or the untransformed (n, d) features. None takes the
            value 0, or else 1.
        predictions: (τ, n), the labels that the model's head predicted.
    """
    fitting = select(FitOptions, {"seed": seed, **options})
    array = numeric("features", features)
    if array.ndim != 3:
        raise ValueError(
            f"features must have shape (τ, n, d), not {array.shape}. Stack one (n, d) array for "
            "each value."
        )
    encoded = encode_labels(labels, array.shape[1])
    count = len(encoded) if samples is None else samples
    order = arrange(encoded, len(encoded), groups, fitting.holdout, seed)
    sample = take(order, encoded, count, fitting.holdout)
    size = AnalysisSize(
        images=count,
        steps=len(array),
        lambdas=fitting.rows,
        classes=len(encoded.names),
        width=array.shape[2],
        feature_bytes=4 if array.dtype in (np.float16, np.float32) else 8,
    )
    check_analysis_size(size)

    from invwidgets.analysis.array_source import ArraySource
    from invwidgets.result import Result
    from invwidgets.runtime.devices import within_cores
    from invwidgets.runtime.placement import Placement

    source = ArraySource(
        array,
        encoded,
        values,
        reference=reference,
        predictions=predictions,
        sample=sample,
        placement=Placement(device),
    )
    with within_cores():
        return Result(_run(lambda: source, source.info, source.progress, fitting, progress))


def load(path: str | os.PathLike[str]) -> Any:
    """Read the `Result` or the audit that its `save` wrote. `explore(result)` opens a result.

    >>> result = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3), samples=400)
    >>> result.save("result.iw")
    >>> iw.load("result.iw").values.tolist()
    [-15.0, 0.0, 15.0]
    """
    from invwidgets.analysis.storage import load_findings
    from invwidgets.audits.result import Audit
    from invwidgets.audits.storage import FORMAT, load_audit
    from invwidgets.result import Result
    from invwidgets.runtime.container import format_of

    return Audit(load_audit(path)) if format_of(path) == FORMAT else Result(load_findings(path))


def _decode(model: ModelSweep, show_progress: bool) -> None:
    """Decode the images of an analysis, behind a progress bar if that takes a while."""
    tracker = model.progress
    with progress_bar(
        desc="reading",
        total=model.count,
        unit=" images",
        delay=0.5,
        shown=show_progress,
    ) as bar:
        tracker.on_change = lambda: bar.update((tracker.decoded or bar.n) - bar.n)
        model.decode(model.count, never_cancelled)


def _run(
    open_source: Callable[[], Source],
    info: AnalysisInfo,
    tracker: ProgressTracker,
    options: FitOptions,
    show_progress: bool,
) -> Findings:
    """Run a whole analysis behind a progress bar, and warn of what makes it unreliable."""
    from invwidgets.analysis.pipeline import Analysis, no_op_warning
    from invwidgets.sparse.fit import NOT_CONVERGED

    steps = len(info.values)
    with progress_bar(
        desc=info.transform,
        total=steps,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left]",
        smoothing=0.05,
        shown=show_progress,
    ) as bar:

        def advance() -> None:
            if (ahead := steps * tracker.done / tracker.total - bar.n) > 1e-6:
                bar.update(ahead - 1e-9)  # Rounding must not carry it past its total.

        tracker.on_change = advance
        analysis = Analysis(open_source(), options)
        for _ in analysis.steps():
            pass
        findings = analysis.snapshot()
    if not findings.converged:
        warnings.warn(NOT_CONVERGED, RuntimeWarning, stacklevel=4)
    if warning := no_op_warning(info, findings.no_op):
        warnings.warn(warning, stacklevel=4)
    return findings
