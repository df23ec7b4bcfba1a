"""`check`: from its arguments to a task, through the sequential test, to the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from invwidgets.analysis.size import default_samples
from invwidgets.checks.cards import examples_card, worst_examples
from invwidgets.checks.classification import Classification
from invwidgets.checks.embedding import LEAST_FALSE_ACCEPT, MAX_GALLERY, Embedding, Verification
from invwidgets.checks.images import DECODED_BYTES, CheckedImages, shuffled
from invwidgets.checks.result import ModelCheck
from invwidgets.checks.scores import TaskScores
from invwidgets.checks.segmentation import Segmentation
from invwidgets.checks.sequential import SequentialTest, plan_looks
from invwidgets.checks.task import OwnScore, Task, TaskOptions
from invwidgets.data.dataset import ImageSet
from invwidgets.data.loading import Expected, load_images
from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.tolerance import Estimate, Limits, check_max_drop, conclude
from invwidgets.models.heads import DETECTOR_REFUSAL
from invwidgets.models.libraries import load_whole
from invwidgets.models.names import is_hub_name, model_name
from invwidgets.models.wrapper import Model, PreparedModel, prepare_model
from invwidgets.options import EMBEDDING_TASKS, ExtractionOptions, select
from invwidgets.runtime.devices import resolve_device, within_cores
from invwidgets.runtime.limits import check_fits
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, axis_of, check_sweep
from invwidgets.validation import Array, confidence_level, known_keywords, read_only, real, whole

_TASKS = {
    task.name: task for task in (Classification, Embedding, Verification, Segmentation, OwnScore)
}
_BYTES_OF_A_SCORE = 48  # with what a task keeps beside it, and the copies made for the answer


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
    from `layer` on are as in `analyze`.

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
    name, sweep = model_name(model), rotation() if sweep is None else check_sweep(sweep)
    max_drop, confidence = check_max_drop(max_drop), confidence_level(confidence)
    extraction = select(ExtractionOptions, arguments)
    options = _task_options(task, top_k, false_accept, score, seed)
    if min_score is not None and not 0 < real("min_score", min_score) < 1:
        raise ValueError(f"min_score is a share between 0 and 1, not {min_score:g}. 80 % is 0.8.")
    if not isinstance(stop_early, bool | np.bool_):
        raise TypeError(f"stop_early must be True or False, not {stop_early!r}.")
    expects: Expected = "anything" if score or task == "embedding" else "labels or masks"
    images = load_images(data, layout, value_range, expects=expects).keeping_at_most(DECODED_BYTES)
    count = _count(model, images, samples, extraction, len(sweep))
    order, group_of = shuffled(images, groups, count, options.seed)

    prepared = prepare_model(
        load_whole(model) if is_hub_name(model) else model, resolve_device(device)
    )
    kind = _TASKS["score" if score else _task_name(task, prepared, images, extraction)]
    _refuse_misfits(kind, images, count, options, min_score, groups)
    if kind.name in EMBEDDING_TASKS:
        extraction = replace(extraction, task=kind.name)
    with (
        within_cores(),
        tqdm(desc=sweep.name, unit=" passes", leave=False, disable=not progress) as bar,
    ):
        reader = FeatureReader(
            prepared,
            images,
            extraction,
            FeatureCache(),
            order=order,
            trial_sweep=sweep,
            wanted=kind.wanted,
        )
        checked = CheckedImages(reader, sweep, order, count, group_of)
        checked.on_read = lambda: bar.update(reader.extractor.passes - bar.n)
        chosen = kind(checked, options)
        if min_score is not None and not chosen.has_targets:
            raise ValueError(_floor_refusal(chosen.notes))
        scores = TaskScores(chosen, max_drop)
        limits = Limits(
            axis=axis_of(sweep), tested=scores.tested, max_drop=max_drop, min_score=min_score
        )
        test = SequentialTest(
            scores, limits, plan_looks(len(checked), max_drop, confidence, stop_early)
        )
        test.run()
        return _answer(name, chosen, scores, limits, test)


def _task_options(task: str, top_k: int, false_accept: float, score: Any, seed: int) -> TaskOptions:
    if score is not None and not callable(score):
        raise TypeError(f"score must be fn(outputs, reference_outputs, targets), not {score!r}.")
    if score is not None and task != "auto":
        raise ValueError("score= is a task of your own. Give that or task=, and not both.")
    if not LEAST_FALSE_ACCEPT <= real("false_accept", false_accept) <= 0.5:
        raise ValueError(
            f"false_accept is a share from {LEAST_FALSE_ACCEPT:g} to 0.5, but it is "
            f"{false_accept:g}. One percent is 0.01."
        )
    return TaskOptions(
        top_k=whole("top_k", top_k, 1),
        false_accept=float(false_accept),
        score=score,
        seed=whole("seed", seed, 0),
    )


def _count(
    model: Model, images: ImageSet, samples: int | None, options: ExtractionOptions, steps: int
) -> int:
    """How many images there are to check."""
    count = default_samples(model, images, options.size) if samples is None else samples
    if whole("samples", count, 0) > len(images):
        raise ValueError(
            f"samples={count}, but there are only {len(images)} images. Lower samples."
        )
    if count < 2:
        raise ValueError(f"Too few images: {count}. A limit of one point needs at least 368.")
    what = f"The scores of {count:,} images at {steps:,} steps"
    check_fits(what, _BYTES_OF_A_SCORE * count * steps, "Lower samples=, or the sweep's steps=.")
    return int(count)


def _task_name(
    task: str, model: PreparedModel, images: ImageSet, options: ExtractionOptions
) -> str:
    """The task that was asked for, or that is plain. A classifier has yet to prove itself one."""
    if "ForObjectDetection" in type(model.call).__name__:
        raise ValueError(DETECTOR_REFUSAL)
    if task != "auto":
        return task
    if images.targets is not None or "ForSemanticSegmentation" in type(model.call).__name__:
        return "segmentation"
    is_headless = model.has_head is False and options.head_classes is None
    return "embedding" if is_headless else "classification"


def _refuse_misfits(
    kind: type[Task],
    images: ImageSet,
    count: int,
    options: TaskOptions,
    min_score: float | None,
    groups: Any,
) -> None:
    """Refuse data and options that do not go with the task, before the model runs."""
    if options.top_k != 1 and kind not in (Classification, Embedding):
        raise ValueError(f"top_k does not apply to the task {kind.name!r}. Leave it out.")
    if options.false_accept != TaskOptions.false_accept and kind is not Verification:
        raise ValueError('false_accept applies only to task="verification". Leave it out.')
    if kind in (Embedding, Verification) and count > MAX_GALLERY:
        raise ValueError(
            f"The gallery would hold {count:,} images, and the limit is {MAX_GALLERY:,}. Lower "
            "samples=."
        )
    if kind is Embedding and min_score is not None:
        raise ValueError(_floor_refusal(()))
    if kind in (Classification, Verification) and images.targets is not None:
        raise ValueError('The targets are masks, and not labels. Use task="segmentation".')
    if kind is Verification and images.labels is None:
        raise ValueError(
            "Verification needs each image's identity as its label. Give those, or use "
            'task="embedding".'
        )
    if kind is Verification and (groups is not None or images.groups is not None):
        raise ValueError("In verification the identities are the groups. Leave out groups=.")


def _floor_refusal(notes: tuple[str, ...]) -> str:
    return " ".join(
        [
            "min_score needs labels or masks to be right by. Here the untransformed score is 1 by "
            "definition, so leave it out.",
            *notes,
        ]
    )


def _answer(
    name: str, task: Task, scores: TaskScores, limits: Limits, test: SequentialTest
) -> ModelCheck:
    images, drops, axis = task.images, test.drops, limits.axis
    reader, count = images.reader, len(images)
    reference, swept = scores.reference[:count], scores.swept[:, :count]
    reference_score = float(scores.scored_reference.mean())
    is_outside = limits.label(drops, test.shortfall) == "outside"
    obstacle = None if is_outside and not limits.holds(drops).any() else scores.obstacle()
    found = conclude(limits, drops, task.opening(reference_score), obstacle, test.shortfall)

    reason, cosine = found.reason, None
    if task.cosines is not None:
        cosine = np.ma.masked_invalid(task.cosines.astype(np.float64)).mean(1).filled(np.nan)
        cosine = read_only(np.where(limits.tested, cosine, 1))
        if not np.isnan(cosine[limits.tested]).all():
            step = int(np.nanargmin(np.where(limits.tested, cosine, np.nan)))
            reason += (
                f" The mean cosine to the untransformed image falls to {cosine[step]:.3f}, at "
                f"{axis.value_labels[step]}."
            )
    center = _center(limits, drops)
    examples = worst_examples(reference, swept, np.abs(axis.values - center))
    examples_shown = examples_card(task, examples, reference, swept) if examples else None
    broken = axis.values[limits.tested & limits.breaks(drops)].astype(float).tolist()
    deciding = np.column_stack(
        [np.where(limits.tested, drops.low(limits.tests), 0), found.interval[:, 1]]
    )
    notes = [
        f"The check had {count:,} of {len(images.data):,} images to choose from, and made "
        f"{reader.extractor.passes:,} passes.",
        *reader.inputs.notes,
        *reader.inputs.notes_on(images.indices[: len(scores.scored_reference)]),
        *reader.inputs.padding_notes(images.sweep),
        *images.notes,
        *reader.extractor.notes,
        *task.notes,
        *reader.cache.disk.notes,
    ]
    if reader.options.layer is not None and task.wanted.kind != "features":
        notes.append("layer= has no effect here, since this task scores the model's own output.")
    if np.isnan(swept).any() and is_outside:
        notes.append(
            "It stopped at the first failure that it could show, so other values may lose more, "
            "and that loss tends to look larger than it is. stop_early=False scores everything."
        )
    return ModelCheck(
        **vars(replace(found, reason=reason)),
        task=task.name,
        description=reader.describe(task.description),
        values=axis.values,
        indices=read_only(images.indices.copy()),
        scores=read_only(swept),
        reference_score=reference_score,
        breaks_at=(
            max((value for value in broken if value < center), default=None),
            min((value for value in broken if value >= center), default=None),
        ),
        cosine=cosine,
        fragile=tuple(images.name(row) for row, _ in examples),
        passes=reader.extractor.passes,
        notes=tuple(notes),
        _subject=f"{name} under {axis.name} from {axis.value_labels[0]} to {axis.value_labels[-1]}",
        _limits=limits,
        _deciding_interval=deciding,
        _examples=examples_shown,
    )


def _center(limits: Limits, drops: Estimate) -> float:
    """The identity. For a sweep without one, the value that loses least takes its place."""
    if limits.axis.identity is not None:
        return limits.axis.identity
    values, broken = limits.axis.values.astype(float), limits.breaks(drops)
    # Of values that were not tried, those farthest from a failure count as the mildest.
    gaps = np.abs(values[:, None] - values[broken]).min(1, initial=np.inf)
    order: Array = np.lexsort((-gaps, np.nan_to_num(drops.mean, nan=1), broken))
    return float(values[order[0]])
