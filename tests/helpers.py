import base64

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.scores.evidence import Limits
from invwidgets.scores.known import KnownScores
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.table import ScoreTable
from invwidgets.transforms.axis import Axis
from invwidgets.widgets.card_grid import CardGrid


def blobs(n=240, d=24, classes=3, seed=0):
    """Correlated features whose means differ by class."""
    random = np.random.default_rng(seed)
    labels = np.arange(n) % classes
    mixing = np.eye(d) + random.normal(size=(d, d)) / np.sqrt(d)
    return random.normal(size=(n, d)) @ mixing + random.normal(size=(classes, d))[labels], labels


def drifting(steps=5, drift=0.3, **options):
    """Features (τ, n, d) that turn further from the middle ones at each step; labels; values."""
    base, labels = blobs(**options)
    twist = np.random.default_rng(1).normal(size=(base.shape[1],) * 2) / np.sqrt(base.shape[1])
    values = np.arange(steps) - steps // 2
    return np.stack([base + drift * value * base @ twist for value in values]), labels, values


def quietly(model, data=None, sweep=None, **options):
    """`iw.analyze` over three steps, without a progress bar."""
    return iw.analyze(model, data, sweep or iw.rotation(-10, 10, 3), progress=False, **options)


def of_features(*args, **options):
    return iw.analyze_features(*args, progress=False, **options)


def seeded(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


def small_net():
    """A net in training mode, with the layers that make that matter."""
    return seeded(
        lambda: nn.Sequential(
            nn.Conv2d(1, 6, 5, stride=3),
            nn.BatchNorm2d(6),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(384, 24),
            nn.ReLU(inplace=True),
            nn.Dropout(0.5),
            nn.Linear(24, 10),
        )
    )


class Counted(nn.Module):
    """`small_net`. The class counts the images of all its copies, the probes of two aside."""

    images, gain = 0, 1

    def __init__(self):
        super().__init__()
        self.net = small_net()

    def forward(self, images):
        Counted.images += len(images) * (len(images) > 2)
        return self.net(self.gain * images)


def coarse_pixels(images):
    return nn.functional.adaptive_avg_pool2d(images, 6).flatten(1)


def assert_same(first, second, atol=1e-9):
    """Two results agree in all their numbers."""
    np.testing.assert_allclose(first.lambdas, second.lambdas, rtol=max(atol, 1e-9))
    for name in ("response", "cosine", "l2"):
        np.testing.assert_allclose(first.matrix(name), second.matrix(name), atol=atol)
    np.testing.assert_allclose(first.cka(), second.cka(), atol=max(atol, 1e-6))
    np.testing.assert_allclose(first.transfer(), second.transfer(), atol=atol)
    assert first.associativity() == pytest.approx(second.associativity(), abs=atol)


def unpack(packed):
    """An array of a card, as the browser is sent it."""
    return np.frombuffer(base64.b64decode(packed["data"]), packed["dtype"]).reshape(packed["shape"])


def grids_of(widget):
    """All card grids in a widget, from the top down."""
    if isinstance(widget, CardGrid):
        return [widget]
    return [grid for child in getattr(widget, "children", ()) for grid in grids_of(child)]


def grid_of(widget):
    """A widget's main card grid."""
    return grids_of(widget)[0]


def cards_of(widget, name):
    """The cards called `name`, as the browser is sent them. The pinned model's comes first."""
    return [card for grid in grids_of(widget) for card in grid.cards if card["name"] == name]


def card_of(widget, name):
    """The last of `cards_of`."""
    return cards_of(widget, name)[-1]


def related(n, d, e, seed=0):
    """Features (n, d), and (n, e) that partly follow from them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, d))
    return x, np.tanh(x @ random.normal(size=(d, e))) + random.normal(size=(n, e))


def evidence_of(changes, max_drop, groups=None):
    """What the `changes` (τ, n) show at a single look."""
    steps, count = changes.shape
    groups = np.arange(count) if groups is None else groups
    table = ScoreTable(reference=np.zeros(count), swept=-1.0 * changes, groups=groups)
    axis = Axis("transform", "", np.arange(steps), None)
    limits = Limits(axis=axis, tested=np.ones(steps, bool), max_drop=max_drop)
    return complete_evidence(KnownScores(table), limits)
