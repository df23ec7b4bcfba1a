"""What each kind of model is fine-tuned toward, and for how long."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.heads import as_logits
from invwidgets.models.libraries import library
from invwidgets.models.names import library_of
from invwidgets.models.outputs import main_tensor
from invwidgets.repairs.features import RepairData
from invwidgets.repairs.finetune import Schedule, Training, View, scores_of
from invwidgets.runtime.progress import CancelCheck
from invwidgets.tasks.box_scorer import DetectionScorer
from invwidgets.tasks.gallery import unit
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.segmentation import SegmentationScorer
from invwidgets.validation import Array

Steps = Sequence[SweepStep | None]

_FOR_A_SMALL_NETWORK, _FOR_A_BACKBONE = Schedule(40, 2e-3, 64), Schedule(3, 5e-5, 16)
_FOR_A_SMALL_EMBEDDING, _FOR_A_LARGE_EMBEDDING = Schedule(20, 1e-3, 64), Schedule(6, 2e-5, 16)
# A segmenter takes about this many steps, at a rate that goes by its number of weights.
_SEGMENTER_STEPS, _SEGMENTER_BATCH, _MANY_WEIGHTS, _SEGMENTER_RATES = 300, 8, 5e6, (5e-4, 5e-5)
# A detector sees about this many images, at a rate that goes by the same.
_DETECTOR_IMAGES, _DETECTOR_BATCH, _DETECTOR_RATES = 800, 4, (3e-4, 1e-5)
# This share of the loss holds the model to its first scores of the untransformed image. It keeps
# what was learned from far more images than these.
_DISTILLATION_SHARE, _TEMPERATURE = 0.5, 2


def of_a_classifier(
    model: nn.Module, codes: Array, data: RepairData, check_cancelled: CancelCheck
) -> Training:
    """Toward the labels, and its own first scores. `codes` holds the class of each output."""
    reader, sample, sweep = data.reader, data.sample.part(data.train), data.inputs.sweep
    threshold = data.head.threshold if data.head else 0
    first_scores = as_logits(
        scores_of(model, reader, sample.indices, sweep, sweep.identity, check_cancelled), threshold
    )

    def loss(module: nn.Module, images: Tensor, first: Tensor, right: Tensor) -> Tensor:
        scores, share = as_logits(module(images), threshold).float(), _DISTILLATION_SHARE
        classification = scores.logsumexp(1) - scores.masked_fill(~right, -torch.inf).logsumexp(1)
        targets = (first / _TEMPERATURE).softmax(1)
        distillation = functional.cross_entropy(scores / _TEMPERATURE, targets)
        return (1 - share) * classification.mean() + share * _TEMPERATURE**2 * distillation

    own, other = (
        [(each, value) for value in sweep.values.tolist()]
        for each in (sweep, data.inputs.sweep_with_other_borders or sweep)
    )
    return Training(
        reader=reader,
        indices=sample.indices,
        views=(own, other),
        targets=lambda at, _: (first_scores[at], torch.from_numpy(codes == sample.codes[at, None])),
        loss=loss,
        schedule=_FOR_A_BACKBONE if reader.extractor.is_large else _FOR_A_SMALL_NETWORK,
    )


def of_an_embedding(items: ScoredItems, steps: tuple[Steps, Steps]) -> Training:
    """Toward the direction of the untransformed embedding of each of the `items`."""
    originals = torch.cat([unit(items.outputs(rows, None)).float() for rows in items.spans()])

    def loss(module: nn.Module, images: Tensor, original: Tensor) -> Tensor:
        embeddings = main_tensor(module(images))[0].float()
        return 1 - functional.cosine_similarity(embeddings, original).mean()

    is_large = items.reader.extractor.is_large
    return Training(
        reader=items.reader,
        indices=items.indices,
        views=_views(items, steps),
        targets=lambda places, _: [originals[places]],
        loss=loss,
        schedule=_FOR_A_LARGE_EMBEDDING if is_large else _FOR_A_SMALL_EMBEDDING,
    )


def of_a_segmenter(scorer: SegmentationScorer, rows: Array, steps: tuple[Steps, Steps]) -> Training:
    """Toward the masks of some `rows`, and its own untransformed answers. Both move."""
    items, maps, module = scorer.items, scorer.maps, scorer.items.reader.model.module
    if not maps.classes:
        raise ValueError("Fine-tuning needs a segmenter that returns scores, and not labels.")
    assert module is not None
    step_of = {items.sweep_and_value(at): at for at in (*steps[0], *steps[1])}

    def targets(places: Array, view: View) -> list[Tensor]:
        # One at a time, so that each image's answer and mask are kept once.
        singles, at = np.split(rows[places], len(places)), step_of[view]
        return [
            torch.cat([scorer.masks(row, at, predicted) for row in singles]).flatten(1)
            for predicted in (False, True)
        ]

    def loss(module: nn.Module, images: Tensor, *labels: Tensor) -> Tensor:
        logits = maps.logits(module(images)).flatten(1, 2)
        return torch.stack([maps.loss(logits, each) for each in labels]).mean()

    rate = _SEGMENTER_RATES[sum(each.numel() for each in module.parameters()) > _MANY_WEIGHTS]
    epochs = math.ceil(_SEGMENTER_STEPS * _SEGMENTER_BATCH / len(rows))
    return Training(
        reader=items.reader,
        indices=items.index_of(rows),
        views=_views(items, steps),
        targets=targets,
        loss=loss,
        schedule=Schedule(epochs, rate, _SEGMENTER_BATCH),
    )


def loss_of_detector(model: Adapter) -> Callable[..., Tensor] | None:
    """That of its library, if that has one."""
    package = library_of(model.call) if model.stated_task == "detection" else None
    return getattr(library(package), "detection_loss", None) if package else None


def of_a_detector(scorer: DetectionScorer, rows: Array, steps: tuple[Steps, Steps]) -> Training:
    """Toward the objects of some `rows`, which move, by the loss of the model's library."""
    items, model = scorer.items, scorer.items.reader.model
    step_of = {items.sweep_and_value(at): at for at in (*steps[0], *steps[1])}
    own_loss = loss_of_detector(model)
    assert own_loss is not None and model.module is not None

    def targets(places: Array, view: View) -> list[Tensor]:
        return [torch.tensor([[row, views.index(view)] for row in rows[places].tolist()])]

    def loss(module: nn.Module, images: Tensor, lessons: Tensor) -> Tensor:
        tables = (scorer.lessons(row, step_of[views[view]]) for row, view in lessons.tolist())
        moved = (torch.from_numpy(each).to(images.device) for each in tables)
        dicts = [{"boxes": each[:, :4].float(), "labels": each[:, 4].long()} for each in moved]
        return own_loss(module, images, dicts)

    views = list(step_of)
    rate = _DETECTOR_RATES[sum(each.numel() for each in model.module.parameters()) > _MANY_WEIGHTS]
    return Training(
        reader=items.reader,
        indices=items.index_of(rows),
        views=_views(items, steps),
        targets=targets,
        loss=loss,
        schedule=Schedule(math.ceil(_DETECTOR_IMAGES / len(rows)), rate, _DETECTOR_BATCH),
    )


def _views(items: ScoredItems, steps: tuple[Steps, Steps]) -> tuple[list[View], list[View]]:
    own, other = (list(map(items.sweep_and_value, each)) for each in steps)
    return own, other
