"""What the explorer reuses, and what it must not."""

import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets.features.reader import FeatureReader
from invwidgets.widgets.explorer.service import AnalysisService
from tests.helpers import Counted, assert_same, coarse_pixels, quietly

SWEEP = iw.rotation(-10, 10, 3)
SETTINGS = {"turns": 0}


class Turning(nn.Module):
    """Turns its images as often as one of its attributes, or a global, says."""

    def __init__(self):
        super().__init__()
        self.listed, self.named, self.array = [0], {"nested": {"turns": 0}}, np.zeros(1, int)

    def forward(self, images):
        turns = self.listed[0] + self.named["nested"]["turns"] + self.array[0] + SETTINGS["turns"]
        # The trial pass of two images is left alone, so that only a probe can notice a change.
        return coarse_pixels(images.rot90(int(turns) * (len(images) > 2), (2, 3))[..., :20])


def ask_again(explorer):
    """The result, after going to another request and back."""
    explorer.steps = 2
    explorer.steps = 3
    return explorer.wait()


@pytest.mark.parametrize("where", ["list", "dict", "array", "global", "function", "transform"])
def test_a_change_to_anything_that_the_result_rests_on_is_noticed(
    explore_features, fashion, monkeypatch, where
):
    module, sweep = Turning(), SWEEP
    model = {"function": lambda x: module(x), "transform": coarse_pixels}.get(where, module)
    if where == "transform":
        sweep = iw.Sweep(lambda x, v: SWEEP.fn(x, v * (1 + SETTINGS["turns"])), [-10.0, 0, 10])
    explorer = explore_features(model, fashion, sweep=sweep)
    old = explorer.wait()
    assert ask_again(explorer) is old
    if where == "dict":
        module.named["nested"]["turns"] = 1
    elif where in ("global", "transform"):
        monkeypatch.setitem(SETTINGS, "turns", 1)
    else:
        (module.array if where == "array" else module.listed)[0] = 1
    new = ask_again(explorer)
    assert np.abs(new.matrix() - old.matrix()).max() > 0.01
    assert_same(new, quietly(model, fashion, sweep, samples=250, cache=False))


def test_nothing_is_reused_of_a_model_whose_content_cannot_be_known(
    explore_features, fashion, tmp_path
):
    (tmp_path / "turns").write_text("0")
    with (tmp_path / "turns").open("rb", buffering=0) as file:

        def model(images):
            file.seek(0)
            turns = int(file.read()) * (len(images) > 2)
            return coarse_pixels(images.rot90(turns, (2, 3))[..., :20])

        explorer = explore_features(model, fashion, sweep=SWEEP)
        old = explorer.wait()
        (tmp_path / "turns").write_text("1")
        new = ask_again(explorer)
        assert_same(new, quietly(model, fashion, SWEEP, samples=250))
    assert np.abs(new.matrix() - old.matrix()).max() > 0.01


def test_images_in_a_mapped_file_are_read_anew(explore_features, fashion, tmp_path):
    np.save(tmp_path / "images.npy", fashion[0])
    images = np.load(tmp_path / "images.npy", mmap_mode="r")
    explorer = explore_features(coarse_pixels, (images, fashion[1]), sweep=SWEEP)
    old = explorer.wait()
    np.load(tmp_path / "images.npy", mmap_mode="r+")[:, :14] = 0
    new = ask_again(explorer)
    assert np.abs(new.matrix() - old.matrix()).max() > 0.01
    assert_same(new, quietly(coarse_pixels, (images, fashion[1]), SWEEP, samples=250))


def test_refresh_reads_photos_anew(explore_features, fashion, tmp_path):
    def write(images):
        for file, image in zip(files, images, strict=False):
            Image.fromarray(image).save(file)

    files = [tmp_path / f"{number}.png" for number in range(60)]
    data, options = (files, np.arange(60) % 3), {"sweep": SWEEP, "samples": 60, "size": 28}
    write(fashion[0])
    explorer = explore_features(coarse_pixels, data, **options)
    explorer.wait()
    write(fashion[0][100:])
    explorer.refresh()
    assert_same(explorer.wait(), quietly(coarse_pixels, data, **options))


def test_a_feature_and_a_repair_reuse_what_the_explorer_computed(
    explore, fashion, passes, monkeypatch
):
    explorer = explore("no-augmentation", fashion, sweep=SWEEP, samples=400, cache=False)
    explorer.wait()
    assert passes.take() == 3 * 400
    explorer.feature = 5
    explorer.wait()
    assert passes.take() == 5 * (1 + 14 * 14)  # Only the occlusion maps of five images are new.
    computed, compute = [], FeatureReader._compute

    def noting(reader, chunk, sweep, value, *rest):
        computed.append((sweep.fn, value))
        return compute(reader, chunk, sweep, value, *rest)

    monkeypatch.setattr(FeatureReader, "_compute", noting)
    widget = explorer.repair()
    widget.wait()
    widget.close()
    # The other border and the other transforms of its report are new.
    assert computed and not [value for fn, value in computed if value and fn == SWEEP.fn]


def test_sweeps_share_the_untransformed_images(explore, passes):
    explorer = explore("no-augmentation", sweep=SWEEP, cache=False)
    explorer.wait()
    assert passes.take() == 3 * 250
    explorer.transform = "brightness"
    explorer.wait()
    assert passes.take() == 2 * 250


def test_a_move_of_a_slider_asks_once(explore, monkeypatch):
    explorer, asked, analyze = explore("raw-pixels", lambdas=3), [], AnalysisService.analyze

    def noted(service, requests, *rest, **options):
        asked.append(requests[0].transform)
        analyze(service, requests, *rest, **options)

    monkeypatch.setattr(AnalysisService, "analyze", noted)
    controls = explorer._controls.inputs.widgets
    controls["transform"].value = "blur"  # This changes the range too.
    controls["divergence"].value = "cosine"
    assert asked == ["blur"]


def test_a_function_is_never_called_from_two_threads_at_once(explore_features, fashion):
    inside, threads, overlaps = threading.Lock(), set(), []

    def model(images):
        alone = inside.acquire(blocking=False)
        overlaps.append(not alone)
        threads.add(threading.current_thread())
        time.sleep(0.01)  # Lets another thread in, if one may come.
        if alone:
            inside.release()
        return torch.cat([coarse_pixels(images), images.mean((2, 3))], 1)

    explorers = [
        explore_features(model, fashion, depth=True, state={"feature": 1}) for _ in range(2)
    ]
    quietly(model, fashion)
    for explorer in explorers:
        explorer.wait()
    assert (len(threads), any(overlaps)) == (3, False)


def test_a_new_explorer_finds_the_finished_result_on_disk(explore, cache, monkeypatch):
    monkeypatch.setattr("invwidgets.features.cache.WORTH_SECONDS", 1e9)
    model = Counted()

    def passes(**options):
        Counted.images = 0
        return explore(model, cache_key="1", preprocess="none", **options).wait(), Counted.images

    (first, computed), (second, again) = passes(), passes()
    assert (computed, again) == (7 * 250, 0)
    assert_same(first, second)
    assert second.verdict == first.verdict
    for options in (
        {"l1_ratio": 0.5},
        {"seed": 1},
        {"cache": False},
        {"sweep": iw.rotation(-9, 9, 7)},
    ):
        assert passes(**options)[1] == computed
    for path in cache.glob("*.iw"):
        path.write_bytes(path.read_bytes()[:999])
    assert passes()[1] == computed
    model.net[-1].bias.data[0] += 9
    assert_same(passes()[0], quietly(model, None, iw.rotation(steps=7), samples=250))
