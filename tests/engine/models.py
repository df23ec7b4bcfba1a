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


class Discs(torch.nn.Module):
    """Finds bright discs by a fixed threshold. Its head could also read the image's mean."""

    def __init__(self):
        super().__init__()
        self.smooth = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False, padding_mode="replicate")
        self.head = torch.nn.Conv2d(2, 2, 1)
        self.smooth.weight.data.fill_(1 / 9)
        self.head.weight.data = torch.tensor([[-20.0, 0], [20, 0]])[..., None, None]
        self.head.bias.data = torch.tensor([10.0, -10])

    def forward(self, images):
        mean = images.mean((2, 3), keepdim=True).expand_as(images)
        return self.head(torch.cat([self.smooth(images), mean], 1))


def discs(count=160, seed=0):
    """Noisy images (n, 24, 24) of a bright disc each, and their masks."""
    random, (rows, columns) = np.random.default_rng(seed), np.mgrid[:24, :24]
    centers = random.uniform(8, 16, (2, count, 1, 1))
    masks = (np.hypot(rows - centers[0], columns - centers[1]) < 6).astype(np.uint8)
    images = (0.25 + 0.45 * masks + random.normal(0, 0.05, masks.shape)).clip(0, 1)
    return (255 * images).astype(np.uint8), masks


class Centered(torch.nn.Module):
    """An embedding of the pixels, which dim light pushes in one direction."""

    def __init__(self):
        super().__init__()
        self.projection = torch.nn.Linear(SIDE**2, SIDE**2)
        self.projection.weight.data = torch.eye(SIDE**2)
        self.projection.bias.data.fill_(-0.5)

    def forward(self, images):
        return self.projection(images.flatten(1))


def things(classes=40, each=6, seed=1):
    """Noisy images (n, 8, 8) of a pattern for each class, and their labels."""
    random, labels = np.random.default_rng(seed), np.arange(classes).repeat(each)
    patterns = random.uniform(0.25, 0.75, (classes, SIDE, SIDE))[labels]
    return (255 * (patterns + random.normal(0, 0.12, patterns.shape)).clip(0, 1)).astype(
        "u1"
    ), labels
