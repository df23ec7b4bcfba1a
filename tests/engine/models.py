"""Small models of each task, and images that they partly get right. The command loads them too."""

import numpy as np
import torch

CLASSES, SIDE = 30, 8
_RANDOM = np.random.default_rng(0)
_PATTERNS = _RANDOM.uniform(0.25, 0.75, (CLASSES, SIDE, SIDE))

LABELS = np.arange(CLASSES).repeat(6)
_NOISE = _RANDOM.normal(0, 0.17, (len(LABELS), SIDE, SIDE))
IMAGES = (255 * (_PATTERNS[LABELS] + _NOISE).clip(0, 1)).astype(np.uint8)
MASKS = (_PATTERNS[LABELS] > 0.5).astype(np.uint8)
TAGS, LEVELS = MASKS[:, 0, :4], _PATTERNS[LABELS, :2].mean((1, 2))
WEIGHTS = torch.tensor(_PATTERNS - 0.5).float().flatten(1)


def embedder(images):
    return (images - 0.5).flatten(1)[:, ::2]


def classifier(images):
    return (images - 0.5).flatten(1) @ WEIGHTS.T


def segmenter(images):
    return torch.cat([0.5 - images, images - 0.5], 1)


def tagger(images):
    """Whether each of the first four pixels is bright."""
    return 30 * (images.flatten(1)[:, :4] - 0.5)


def gauge(images):
    return images[:, 0, :2].mean((1, 2))


def with_extras(images):
    return {"maps": segmenter(images), "scores": classifier(images)}


def probability_of_label(outputs, reference_outputs, targets):
    return (8 * outputs).softmax(1)[torch.arange(len(targets)), targets]
