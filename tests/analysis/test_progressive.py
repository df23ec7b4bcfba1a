"""Slow models: drafts, the time left, and work that is cancelled."""

import threading
from concurrent.futures import CancelledError
from itertools import pairwise

import numpy as np
import pytest
from torch import nn

import invwidgets as iw
from invwidgets.analysis import progressive
from invwidgets.data.fashion import read_sample
from invwidgets.features import cache, reader
from invwidgets.runtime import progress
from invwidgets.widgets.explorer import service
from tests.helpers import Counted, assert_same, card_of, coarse_pixels, grid_of, quietly, unpack

SWEEP = iw.rotation(-20, 20, 11)


class Large(Counted):
    """It takes images that are large enough to come in small blocks."""

    def forward(self, images):
        return super().forward(nn.functional.avg_pool2d(images, 4))


def enlarge(images):
    return nn.functional.interpolate(images, scale_factor=4)


@pytest.fixture(autouse=True)
def _every_model_is_slow(monkeypatch):
    monkeypatch.setattr(progressive, "PATIENCE_SECONDS", 0)


@pytest.fixture
def watch(explore):
    """Runs an explorer to its end. Returns its result, and each set of cards that it showed."""

    def run(model, data, **options):
        go, seen = threading.Event(), []
        explorer = explore(
            model, data, sweep=SWEEP, preprocess=lambda x: go.wait(30) and enlarge(x), **options
        )
        grid_of(explorer).observe(
            lambda change: seen.append({card["name"]: card for card in change.new}), "cards"
        )
        go.set()
        return explorer.wait(), seen

    return run


def images_in(cards):
    """How many images one model's cards are of."""
    return int(cards["fragile"]["summary"][1].split()[1])


def test_drafts_grow_in_images_and_transforms_and_end_in_the_direct_result(watch, fashion):
    Counted.images = 0
    result, seen = watch(Large(), fashion, samples=400, cache=False)
    assert Counted.images == (400 + 3) * 11  # Three images probe each value.
    sizes = [(images_in(cards), 11 - len(cards["matrix"]["pending_rows"])) for cards in seen]
    assert (sizes[0], sizes[-1]) == ((16, 3), (400, 11))
    assert all(a <= c and b <= d for (a, b), (c, d) in pairwise(sizes))
    for cards, (images, _) in zip(seen, sizes, strict=True):
        (badge,), last = cards["headline"]["badges"], cards is seen[-1]
        draft = "" if images == 400 else f": {images} of 400 images"
        assert last or badge["text"] == f"provisional{draft}"
        assert (badge["label"] != "provisional") == bool(cards["diagnosis"]["lines"]) == last
        assert np.isfinite(unpack(cards["cka"]["values"])[0, 10])
        assert np.isfinite(unpack(cards["behavior"]["curves"][1])[0, 0])
        assert np.isfinite(unpack(cards["matrix"]["values"])[0, 10]) == (images >= 128)
        assert bool(cards["matrix"]["waiting"]) == (images < 128)
    direct = quietly(Large(), fashion, SWEEP, preprocess=enlarge, cache=False)
    np.testing.assert_array_equal(result.weights, direct.weights)
    assert_same(result, direct, 0)
    assert repr(result) == repr(direct)


def test_a_draft_is_the_analysis_of_its_images(watch, fashion):
    draft = next(cards for cards in watch(Large(), fashion)[1] if images_in(cards) == 128)
    small = quietly(Large(), fashion, SWEEP, preprocess=enlarge, samples=128)
    assert unpack(draft["matrix"]["values"])[0, 10] == pytest.approx(
        small.matrix()[0, 10], abs=1e-6
    )


@pytest.mark.parametrize("kind", ["unlabelled", "many classes", "groups", "few steps"])
def test_drafts_of_awkward_data(explore_features, fashion, kind):
    images, options = fashion[0][:200], {"sweep": SWEEP, "preprocess": enlarge, "samples": 200}
    data = images if kind == "unlabelled" else (images, fashion[1][:200])
    if kind == "many classes":
        data = (images, np.arange(200) % 60)
    elif kind == "groups":
        options["groups"] = np.arange(200) // 20
    elif kind == "few steps":
        options["sweep"] = iw.rotation(5, 10, 2)
    assert_same(
        explore_features(coarse_pixels, data, **options).wait(),
        quietly(coarse_pixels, data, **options),
    )


def test_drafts_skip_the_same_broken_images(explore, folder, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    files = sorted(folder.glob("*/*.png"))
    labels = [file.parent.name for file in files]
    data = ([tmp_path / "broken.png" if at % 9 == 0 else f for at, f in enumerate(files)], labels)
    options = {"sweep": SWEEP, "size": 112, "samples": 120, "skip_broken": True}
    assert repr(explore(Large(), data, **options).wait()) == repr(quietly(Large(), data, **options))


def test_cancel_stops_after_one_batch_and_keeps_more_than_the_caches_hold(
    explore_features, monkeypatch, passes
):
    monkeypatch.setattr(service, "WIDGET_MEMORY_BYTES", 0)
    monkeypatch.setattr(progressive, "draft_sizes", lambda *_: [])
    passes.hold_after = 6.5 * 96
    explorer = explore_features(coarse_pixels, read_sample(), sweep=SWEEP, size=256, samples=96)
    assert passes.arrived.wait(60)
    explorer.cancel()
    passes.take()
    passes.go.set()
    with pytest.raises(CancelledError):
        explorer.wait()
    with explorer._worker.stepping:
        assert passes.take() == 0
    explorer.refresh()
    explorer.wait()
    assert passes.take() == 5 * 96


def test_what_an_earlier_kernel_cached_is_drawn_before_anything_slow(
    explore_features, fashion, monkeypatch, passes
):
    monkeypatch.setattr(cache, "WORTH_SECONDS", 0)
    options = {"sweep": SWEEP, "size": 112, "cache_key": "pixels", "pool": "mean"}
    quietly(coarse_pixels, fashion, samples=128, **options)
    passes.take()
    # On this clock a chunk that is computed takes half a second, and all else takes no time.
    monkeypatch.setattr(progressive, "PATIENCE_SECONDS", 1)
    for module in (progressive, progress, reader):
        monkeypatch.setattr(module, "monotonic", lambda: passes.images / 32)
    passes.hold_after = 2 * 16
    explorer = explore_features(coarse_pixels, fashion, samples=400, **options)
    assert passes.arrived.wait(60)
    badge = card_of(explorer, "headline")["badges"][0]["text"]
    passes.go.set()
    assert badge == "provisional: 128 of 400 images"
