"""`check`: from its arguments to a task, through the sequential test, to the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from tqdm.auto import tqdm

from invwidgets.checks.images import DECODED_BYTES
from invwidgets.checks.inputs import CheckInputs, general_notes
from invwidgets.checks.result import ModelCheck, judge
from invwidgets.checks.run import SweepCheck
from invwidgets.checks.sequential import plan_looks
from invwidgets.metrics.tolerance import Limits
from invwidgets.models.wrapper import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.runtime.devices import within_cores
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, axis_of, check_sweep
from invwidgets.validation import known_keywords


@known_keywords
def check(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    max_drop: float = 0.01,
    confidence: float = 0.95,
    *,
    task: str = "auto",
    top_k: int = 1,
    false_accept: float = 0.01,
    score: Callable[[Any, Any, Any], Any] | None = None,
    min_score: float | None = None,
    stop_early: bool = True,
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[Any], torch.Tensor] | None = None,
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
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> ModelCheck:
    """Whether a model's score falls by at most `max_drop` at every value of a sweep.

    It fits nothing, and stops as soon as its label is settled. `model`, `sweep` and the options
    from `layer` on are as in `analyze`. The sweep may also be a joint one, such as
    `rotation(steps=7) * scaling(steps=5)`.

    Args:
        data: As in `analyze`. For segmentation, also `(images, masks)` as arrays, lists or two
            folders. With `score`, `(images, targets)` may hold any targets.
        max_drop: The loss that is allowed; 0.01 is one point.
        confidence: A wrong "within" and a wrong "outside" each have at most half of the rest.
        task: "classification", "embedding", "verification" or "segmentation". "auto" takes the
            one that the model or the targets make plain, and otherwise asks.
        top_k: How many of the best classes, or of the nearest images, count as right.
        false_accept: For verification, the share of false pairs that the threshold lets through.
        score: Your own task: `fn(outputs, reference_outputs, targets)` gives each image of a batch
            a score from 0 to 1. `reference_outputs` are those for the untransformed images.
        min_score: A floor for the untransformed score.
        stop_early: False scores every image at every value.
    """
    arguments = dict(locals())
    sweep = rotation() if sweep is None else check_sweep(sweep, joint=True)
    inputs, axis = CheckInputs(arguments, len(sweep), DECODED_BYTES), axis_of(sweep)
    prepared = inputs.prepared(model)
    limits = Limits(
        axis=axis, tested=axis.changing, max_drop=inputs.max_drop, min_score=inputs.min_score
    )
    with (
        within_cores(),
        tqdm(desc=sweep.name, unit=" passes", leave=False, disable=not progress) as bar,
    ):
        reader = inputs.reader(prepared, sweep)

        def show_progress() -> None:
            bar.update(reader.extractor.passes - bar.n)

        reference = inputs.reference(reader, sweep, show_progress)
        looks = plan_looks(len(reference.images), inputs.max_drop, inputs.confidence, stop_early)
        running = SweepCheck(reference, sweep, limits, looks)
        running.test.run()
        running.run_controls()
        running.find_examples()
        findings = running.findings(inputs.name, reader.extractor.passes)
    size_note = (
        f"The check had {len(reference.images):,} of {len(inputs.images):,} images to choose from, "
        f"and made {findings.passes:,} passes."
    )
    notes = (size_note, *general_notes(reference), *findings.notes)
    warn_of_misleading_scores(notes)
    return judge(replace(findings, notes=notes))
