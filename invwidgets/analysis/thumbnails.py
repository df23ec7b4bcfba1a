"""The few images that a result keeps, so that its views need neither the model nor the data."""

from dataclasses import replace

import numpy as np

from invwidgets.analysis.findings import Findings, Thumbnails
from invwidgets.analysis.model_sweep import slot_values
from invwidgets.modalities.base import Modality
from invwidgets.similarity.tiles import spans
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

THUMBNAIL = 64
_MOST_IMAGES, _FRAGILE, _BYTES = 48, 8, 16 * 2**20
_BATCH_VALUES = 2**20


def with_thumbnails(findings: Findings, inputs: Modality, sweep: Sweep) -> Findings:
    """`findings` with thumbnails, at every value, of the images that tell the most."""
    if findings.predictions is None:  # Its task has drawn its own.
        return findings
    indices, values = findings.predictions.images, slot_values(sweep)
    if len(indices) == 0:
        return findings
    shape = inputs.pictures(indices[:1], sweep, values[0], THUMBNAIL).shape[1:]
    count = min(_MOST_IMAGES, max(1, _BYTES // (len(values) * int(np.prod(shape)))), len(indices))
    positions = _most_telling(findings, count)
    pictures = np.zeros((len(values), count, *shape), np.uint8 if shape else object)
    size = _BATCH_VALUES // int(np.prod(inputs.shape))
    batches = [indices[positions[span]] for span in spans(count, size)]
    for step, value in enumerate(values):
        taken = np.concatenate(
            [inputs.pictures(batch, sweep, value, THUMBNAIL) for batch in batches]
        )
        if not shape:  # They are texts.
            pictures[step] = taken
            continue
        # A user's transform may change the size from one value to the next.
        rows, columns = (
            np.arange(new) * old // new for new, old in zip(shape[1:], taken.shape[2:], strict=True)
        )
        pictures[step] = taken[:, : shape[0], rows[:, None], columns]
    return replace(findings, thumbnails=Thumbnails(positions, pictures))


def _most_telling(findings: Findings, count: int) -> Array:
    """The most fragile images; then those whose flips lie between neighbors that still lack one."""
    predictions = findings.predictions
    assert predictions is not None
    order = findings.by_fragility[0]
    flips_between_steps = predictions.predicted[1:, order] != predictions.predicted[:-1, order]
    classes = predictions.truth[order]
    taken = list(range(min(_FRAGILE, count)))
    while len(taken) < count:
        score = (
            flips_between_steps / (1 + flips_between_steps[:, taken].sum(1, keepdims=True)) ** 2
        ).sum(0)
        score += 1 / (1 + np.bincount(classes[taken], minlength=classes.max() + 1)[classes]) ** 2
        score[taken] = -1
        taken.append(int(score.argmax()))
    return order[taken]
