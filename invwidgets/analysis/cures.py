"""The cheap cures of all but classifiers, which a diagnosis tries and a repair makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from invwidgets.data.sampling import Sample
from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.probes import spread_over
from invwidgets.models.wrapper import private_copy
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.tiles import spans
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.box_scorer import DetectionScorer
from invwidgets.tasks.gallery import GalleryScorer, unit
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.label_maps import LabelMaps
from invwidgets.tasks.segmentation import SegmentationScorer
from invwidgets.tasks.values import SCORE
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

# Gives the features (len(rows), d) of some rows of an analysis's sample, at one slot.
ReadFeatures: TypeAlias = Callable[[int, Array], Tensor]

# A map sees each image at this many values, but no more moves than these in all.
_MAP_VIEWS, _MOST_MOVES = 6, 4000
_FOLDS = 4
# A last layer sees this many images at the most, in runs that share their values of the sweep.
_MOST_IMAGES, _RUN, _LAYER_VIEWS, _PIXELS = 300, 6, 3, 128
_PENALTY, _ITERATIONS, _LEAST_AGREEMENT = 1e-3, 80, 0.9
# A detector's threshold is one of these, chosen at this many values and at the worst one.
_THRESHOLDS, _THRESHOLD_VIEWS = np.r_[1:5, 5:96:5, 96:100] / 100, 5


class NoCureError(ValueError):
    """The cheap cure does not apply to this model."""


class CureTrial(NamedTuple):
    """How a model does with the cheap cure, on images that this was not fitted on."""

    scores: Array | None  # (τ, m), as in the score table; NaN for the other images
    obstacle: str = ""  # a sentence on why there are none, if that is news
    threshold: float | None = None  # the one that a detector was tried with


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model to be judged: a copy with other weights, or the original, with any change."""

    module: nn.Module | None = None
    mapping: Tensor | None = None  # (d, d), symmetric
    threshold: float | None = None  # the confidence from which a detector's boxes count
    _readers: dict[FeatureReader, FeatureReader] = field(default_factory=dict)

    def scorer(self, original: Scorer) -> Scorer:
        """What scores it against the targets of the `original`. It embeds any gallery again."""
        if self.threshold is not None and isinstance(original, DetectionScorer):
            other = original.for_another_model()
            other.threshold = self.threshold
            return other
        is_changed = self.module is not None or self.mapping is not None
        if not (is_changed and isinstance(original, GalleryScorer)):
            return original.for_another_model()

        def embed(items: ScoredItems, rows: Array, own: Tensor) -> Tensor:
            if self.mapping is not None:
                return own @ self.mapping
            return torch.cat([self.outputs(items, part, None) for part in items.reader.split(rows)])

        return original.embedded_by(embed)

    def outputs(self, items: ScoredItems, rows: Array, at: SweepStep | None) -> Any:
        """What the task scores of it, for some `rows` at one step."""
        if self.module is None:
            outputs = items.kept(at, rows, lambda: items.outputs(rows, at))
            return outputs if self.mapping is None else outputs.double() @ self.mapping
        if items.reader not in self._readers:
            self._readers[items.reader] = items.reader.for_model(self.module)
        read = self._readers[items.reader].read
        return items.scored_part(
            read(items.index_of(rows), *items.sweep_and_value(at), items.before_read)
        )

    def scores(
        self, scorers: Sequence[Scorer], rows: Array, steps: Sequence[SweepStep | None]
    ) -> Array:
        """Its scores (scorers, steps, rows). A segmenter's scorer must see the reference first."""
        items, found = scorers[0].items, np.empty((len(scorers), len(steps), len(rows)))
        read = partial(self.outputs, items)
        if self.module is None and isinstance(scorers[0], DetectionScorer):
            read = partial(scorers[0].original_outputs)
        for span in spans(len(rows), items.reader.chunk_size):
            for place, at in enumerate(steps):
                outputs = read(rows[span], at)
                found[:, place, span] = [each.score(rows[span], outputs, at) for each in scorers]
        return found


def steps_of(sweep: Sweep) -> list[SweepStep | None]:
    """The steps of a `sweep`, with None for its identity."""
    return [SweepStep(sweep, s) if on else None for s, on in enumerate(axis_of(sweep).changing)]


def try_cure(scorer: Scorer, sample: Sample, read: ReadFeatures, reference: int) -> CureTrial:
    """Try the cheap cure of the `scorer`'s task on an analysis, with its `reference` slot."""
    if isinstance(scorer, GalleryScorer):
        return _try_map(scorer, sample, read, reference)
    if not isinstance(scorer, SegmentationScorer | DetectionScorer):
        return CureTrial(None)
    training, held_out = np.flatnonzero(~sample.held_out), np.flatnonzero(sample.held_out)
    if len(held_out) == 0:
        return CureTrial(None, "To try a cure, hold some images out.")
    steps = steps_of(scorer.items.reference_sweep)
    try:
        candidate = fitted_to(scorer, training, steps)
    except NoCureError as error:
        return CureTrial(None, str(error))
    found = candidate.scores([candidate.scorer(scorer)], held_out, [None, *filter(None, steps)])[0]
    scores = np.full((len(steps), len(sample)), np.nan)
    is_swept = np.array(list(map(bool, steps)))
    scores[:, held_out] = found[is_swept * is_swept.cumsum()]
    return CureTrial(scores, threshold=candidate.threshold)


def fitted_to(
    scorer: SegmentationScorer | DetectionScorer, rows: Array, steps: Sequence[SweepStep | None]
) -> Candidate:
    """The cheap cure of a segmenter or a detector, for some `rows` across the `steps`."""
    if isinstance(scorer, SegmentationScorer):
        return _refitted(scorer, rows, steps)
    places = np.linspace(0, len(steps) - 1, _THRESHOLD_VIEWS).round().astype(int)
    scores, rows = [], rows[:_MOST_IMAGES]
    worst = min(
        steps, key=lambda at: np.nan_to_num(scorer.values.get(SCORE, at, rows), nan=1).sum()
    )
    for at in dict.fromkeys([None, worst, *(steps[place] for place in places)]):
        scorer.original_outputs(rows, at)
        scorer.items.before_read()
        scores.append(np.mean([scorer.f1_by_threshold(row, at, _THRESHOLDS) for row in rows], 0))
    # Of thresholds that do equally well at their worst value, the nearest to the old one is taken.
    merits = np.min(scores, 0) - 1e-6 * np.abs(_THRESHOLDS - scorer.threshold)
    return Candidate(threshold=float(_THRESHOLDS[merits.argmax()]))


def adapted(rows: Array, steps: int, read: Callable[[int | None, Array], Tensor]) -> Candidate:
    """The embedding with a map that shrinks the directions in which some `steps` move it.

    Args:
        read: Gives the embeddings of some of the `rows` at one step, or untransformed for None.
    """
    rows = rows[:_MOST_MOVES]
    views = min(_MAP_VIEWS, steps, _MOST_MOVES // len(rows))
    places, seen_at = spread_over(np.arange(len(rows)), steps, views)
    before, parts = unit(read(None, rows)), []
    for step in np.unique(seen_at).tolist():
        own = np.unique(places[seen_at == step])
        after, start = unit(read(step, rows[own])), before[own]
        # What lies along an image's own embedding tells images apart, and is no move.
        parts.append(after - (after * start).sum(1, keepdim=True) * start)
    _, spreads, directions = torch.linalg.svd(torch.cat(parts).float(), full_matrices=False)
    variances, directions, width = spreads.double() ** 2, directions.double(), before.shape[1]
    floor = variances.sum() / width  # A direction that moves less than the mean is hardly shrunk.
    shrunk = 1 - (floor / (variances + floor)).sqrt().nan_to_num(1)
    return Candidate(mapping=torch.eye(width).double() - directions.T * shrunk @ directions)


def _refitted(
    scorer: SegmentationScorer, rows: Array, steps: Sequence[SweepStep | None]
) -> Candidate:
    """The segmenter with its last convolution fitted anew, on some `rows` across the `steps`.

    It learns half from the masks, and half from its own untransformed answers.
    """
    reader = scorer.items.reader
    head, model = reader.extractor.head, reader.model.call
    if head is None or reader.model.shared or not isinstance(model, nn.Module):
        raise NoCureError(
            "A refit needs a torch module that ends in a convolution, and can be copied."
        )
    model = private_copy(model)
    layer = model.get_submodule(head.module)
    assert isinstance(layer, nn.Conv2d)
    at_head, answers, *targets = _sampled_pixels(scorer, rows[:_MOST_IMAGES], steps)
    features, logits = at_head.split([layer.in_channels, layer.out_channels], -1)
    agreement = (scorer.maps.labels(logits) == answers).double().mean()
    if layer.groups > 1 or agreement < _LEAST_AGREEMENT:
        raise NoCureError(
            f"The model's answers are not those of its last convolution, {head.name!r}, so a refit "
            "of that cannot be found."
        )
    has_bias, flat = layer.bias is not None, features.flatten(0, 1)
    mean, spread = flat.mean(0) * has_bias, flat.var(0).sum().sqrt().clamp(min=1e-12)
    design = nn.functional.pad((features - mean) / spread, (0, 1), value=float(has_bias))
    change = _fitted_change(scorer.maps, design, logits, targets, scorer.items.before_read)
    weight = change[:, :-1] / spread
    down, across = (side // 2 for side in layer.kernel_size)
    layer.weight.data[:, :, down, across] += weight.to(layer.weight)
    if layer.bias is not None:
        layer.bias.data += (change[:, -1] - weight @ mean).to(layer.bias)
    return Candidate(model)


def folds_of(groups: Array, count: int) -> Array:
    """Each image's fold, from 0 to `count` - 1. A group stays whole, and every call deals alike."""
    positions = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(positions.max() + 1)[positions] % count


def _try_map(
    scorer: GalleryScorer, sample: Sample, read: ReadFeatures, reference: int
) -> CureTrial:
    """A map is quick to fit, so each image is searched with one that is fitted on other images."""
    items, steps = scorer.items, steps_of(scorer.items.reference_sweep)
    folds = folds_of(sample.groups, _FOLDS)
    if folds.max() == 0:
        return CureTrial(None, "To try a map, give more than one group.")
    scores, row_of = np.full((len(steps), len(items)), np.nan), items.rows_of(sample.indices)
    for fold in np.unique(folds):
        candidate = adapted(
            np.flatnonzero(folds != fold),
            len(steps),
            lambda step, rows: read(reference if step is None else step, rows),
        )
        other, places = candidate.scorer(scorer), np.flatnonzero((folds == fold) & (row_of >= 0))
        assert candidate.mapping is not None
        for part in (places[span] for span in spans(len(places), 256)):
            for step, at in enumerate(steps):
                items.before_read()
                queries = read(step, part).cpu().double() @ candidate.mapping
                scores[step, row_of[part]] = other.score(row_of[part], queries, at)
    return CureTrial(scores)


def _sampled_pixels(
    scorer: SegmentationScorer, rows: Array, steps: Sequence[SweepStep | None]
) -> list[Tensor]:
    """For random pixels of each view: what is at the head, the answer, and both kinds of target."""
    items, (height, width) = scorer.items, scorer.maps.size
    random, parts = np.random.default_rng([items.reader.options.seed, 5]), []
    runs = np.array_split(rows, -(-len(rows) // _RUN))
    seen_at = spread_over(np.arange(len(runs)), len(steps), _LAYER_VIEWS)[1].reshape(-1, len(runs))
    for run, own in zip(runs, seen_at.T, strict=True):
        for at in (None, *(steps[step] for step in own)):
            pixels = torch.from_numpy(random.integers(height * width, size=(len(run), _PIXELS)))
            places = torch.stack([pixels % width, pixels // width], -1)
            points = (2 * places + 1) / torch.tensor([width, height]) - 1
            sweep, value = items.sweep_and_value(at)
            batch = items.reader.read(items.index_of(run), sweep, value, items.before_read, points)
            maps = batch.outputs, scorer.masks(run, at), scorer.masks(run, at, predicted=True)
            parts.append([batch.at_head, *(each.flatten(1).gather(1, pixels) for each in maps)])
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def _fitted_change(
    maps: LabelMaps,
    design: Tensor,
    logits: Tensor,
    targets: list[Tensor],
    check_cancelled: CancelCheck,
) -> Tensor:
    """The weights (channels, d) on the `design` (n, pixels, d) that are best added to `logits`."""
    shape = logits.shape[-1], design.shape[-1]

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        check_cancelled()
        with torch.inference_mode(False), torch.enable_grad():
            change = torch.tensor(values, dtype=torch.float32).view(shape).requires_grad_()
            changed = logits + design.clone() @ change.T
            loss = torch.stack([maps.loss(changed, each) for each in targets]).mean()
            loss = loss + _PENALTY / 2 * change.square().sum() / shape[0]
            (gradient,) = torch.autograd.grad(loss, change)
        return loss.item(), gradient.double().numpy().ravel()

    start, limits = np.zeros(np.prod(shape)), {"maxiter": _ITERATIONS}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    return torch.from_numpy(found.x).float().view(shape)
