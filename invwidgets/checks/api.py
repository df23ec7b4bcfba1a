"""`check`: from its arguments to a study, through the sequential test, to the answer."""

from dataclasses import replace
from typing import Any, Unpack

from tqdm.auto import tqdm

from invwidgets.checks.result import ModelCheck, judge
from invwidgets.features.cache import FeatureCache
from invwidgets.models.adapters import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import CheckKeywords, CheckOptions, StudyOptions, select
from invwidgets.runtime.devices import within_cores
from invwidgets.scores.check import SweepCheck, check_size, reference_of
from invwidgets.scores.looks import plan_looks
from invwidgets.study import open_study, read_data, sample_size
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import takes_options

_DECODED_BYTES = 48 * 2**20  # Images beyond these are decoded again when they are next needed.


@takes_options(CheckOptions, StudyOptions)
def check(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    max_drop: float = 0.01,
    confidence: float = 0.95,
    *,
    progress: bool = True,
    **options: Unpack[CheckKeywords],
) -> ModelCheck:
    """Whether a model's score falls by at most `max_drop` at every value of a sweep.

    It fits nothing, and stops as soon as its label is settled.

    Args:
        model: A torch module, a function of a batch, a fitted scikit-learn estimator, an ONNX
            session, a .onnx, .pt2 or TorchScript file, a built-in name, or "timm:NAME",
            "torchvision:NAME" or "hf:REPOSITORY".
        data: `(images, labels)`, `(images, masks)`, images alone, a dataset, a loader, a data
            frame, or the path of a folder, ZIP file or table. With `score`, the targets may be
            anything. None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`. It may be a joint one, such as
            `rotation(steps=7) * scaling(steps=5)`.
        max_drop: The loss that is allowed; 0.01 is one point.
        confidence: A wrong "within" and a wrong "outside" each have at most half of the rest.
        progress: Whether to show a progress bar.
    """
    sweep = rotation() if sweep is None else check_sweep(sweep, joint=True)
    asked = select(CheckOptions, {"max_drop": max_drop, "confidence": confidence, **options})
    settings = select(StudyOptions, options)
    dataset = read_data(data, settings).unread(_DECODED_BYTES)
    check_size(sample_size(model, dataset, settings), len(sweep))
    study = open_study(model, dataset, settings)
    with (
        within_cores(),
        tqdm(desc=sweep.name, unit=" passes", leave=False, disable=not progress) as bar,
    ):
        reader = study.reader(sweep, FeatureCache(), with_features=False)

        def show_progress() -> None:
            bar.update(reader.extractor.passes - bar.n)

        reference = reference_of(study, reader, sweep, asked, show_progress)
        looks = plan_looks(len(reference.items), asked.max_drop, asked.confidence, asked.stop_early)
        limits = replace(reference.limits(sweep, asked.max_drop), min_score=asked.min_score)
        running = SweepCheck(reference, sweep, limits, looks)
        running.test.run()
        running.run_controls()
        running.find_examples()
        findings = running.findings(study.name, reader.extractor.passes)
    size_note = reference.size_note("check", findings.passes)
    notes = (size_note, *reference.notes, *findings.notes)
    warn_of_misleading_scores(notes)
    return judge(replace(findings, notes=notes))
