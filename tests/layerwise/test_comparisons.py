"""The depth profile, and model against model."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.features import spill
from invwidgets.models.builtin import load_builtin
from invwidgets.similarity import pairwise
from tests.helpers import (
    Counted,
    coarse_pixels,
    seeded,
    small_net,
)

SWEEP = iw.rotation(-20, 20, 3)
BLOCKS = ("block1", "block2", "block3", "hidden", "head")
MEASURES = {"svcca": iw.svcca, "pwcca": iw.pwcca, "procrustes": iw.procrustes}
MEASURES["cka"] = lambda x, y: iw.cka(x, y, debiased=True)


@torch.no_grad()
def by_hand(name, images, value, pooled=True):
    """A built-in model's layers."""
    values, found = SWEEP.fn(torch.from_numpy(images[:, None] / np.float32(255)), value), []
    for part, module in load_builtin(name).named_children():
        values = module(values)
        if part != "flatten":
            found.append(values.mean((2, 3)) if pooled and values.ndim == 4 else values.clone())
    return found


def profile(model, data, **options):
    return iw.depth_profile(model, data, options.pop("sweep", SWEEP), progress=False, **options)


def compared(*sides, **options):
    return iw.compare_models(*sides, SWEEP, progress=False, **options)


@pytest.mark.filterwarnings("ignore:Too few")
@pytest.mark.parametrize(
    ("measure", "pool"),
    [*((name, "auto") for name in MEASURES), ("cka", "none"), ("procrustes", "none")],
)
def test_the_profile_equals_each_layer_by_hand(fashion, measure, pool):
    found = profile("no-augmentation", fashion, measure=measure, pool=pool)
    assert found.layers == BLOCKS
    layers = [by_hand("no-augmentation", fashion[0], v, pool == "auto") for v in SWEEP.values]
    expected = [list(map(MEASURES[measure], layers[1], moved)) for moved in layers]
    np.testing.assert_allclose(found.matrix.T, expected, atol=2e-4)


def test_layers_that_wait_on_disk_give_the_same(fashion, monkeypatch):
    expected, written, write = profile("untrained", fashion, pool="none"), [], spill._write_and_map
    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "_write_and_map", lambda *given: written.append(1) or write(*given))
    found = profile("untrained", fashion, pool="none")
    np.testing.assert_allclose(found.matrix, expected.matrix, atol=1e-6)
    assert len(written) == 3


def test_one_pass_for_each_value_and_the_model_stays_as_it_was(fashion):
    model, Counted.images = Counted(), 0
    found = profile(model, fashion[0], sweep=iw.rotation(5, 20, 4))
    assert Counted.images == 400 * 5
    assert found.layers == ("net.2", "net.4", "net.5", "net.7")
    assert (np.diff(found.matrix[-1]) < 0).all()
    assert model.training and not any(part._forward_hooks for part in model.modules())


def test_it_shows_where_rotation_training_pays(fashion):
    plain, trained = (
        profile(m, fashion).matrix[:, 0] for m in ("no-augmentation", "full-rotation")
    )
    assert trained[-1] > 0.9 > plain[-1]


def test_blocks_are_found_inside_stages(fashion):
    def block():
        return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.Tanh())

    stages = [nn.Sequential(block(), block()) for _ in range(2)]
    net = seeded(lambda: nn.Sequential(nn.Conv2d(1, 4, 3, 3), *stages, nn.Dropout()))
    assert profile(net, fashion).layers == ("0", "1.0", "1.1", "2.0", "2.1")
    assert profile(net, fashion, layers=["2", "1.0.0"]).layers == ("2", "1.0.0")
    assert profile(coarse_pixels, fashion).layers == ("output",)


def test_a_collapse_is_undefined_and_too_few_samples_warn(fashion):
    dark = profile("untrained", fashion, sweep=iw.brightness(0, 1, 2))
    assert np.isnan(dark.matrix[:, 0]).all()
    assert "constant" in dark.notes[0]
    with pytest.warns(UserWarning, match="Too few samples for PWCCA"):
        few = profile("untrained", fashion, measure="pwcca", samples=100)
    assert np.isnan(few.matrix).any(1).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("kernel_rows", [0, 1024])
def test_model_against_model_by_hand(fashion, monkeypatch, kernel_rows):
    monkeypatch.setattr(pairwise, "_KERNEL_ROWS", kernel_rows)
    found = compared("no-augmentation", "all-three", fashion, samples=100)
    assert (found.rows, found.columns) == (BLOCKS, BLOCKS)
    images = fashion[0][found.indices]
    for step, value in enumerate(found.values):
        rows, columns = (by_hand(name, images, value) for name in ("no-augmentation", "all-three"))
        expected = [[MEASURES["cka"](x, y) for y in columns] for x in rows]
        np.testing.assert_allclose(found.matrix[step], expected, atol=1e-4)


def test_responses_keep_to_their_images(fashion):
    hidden = by_hand("full-rotation", fashion[0], 0)[3].numpy()
    areas = {"V4": pd.DataFrame(hidden), "noise": np.random.default_rng(0).normal(size=(400, 50))}
    found = compared("full-rotation", areas, fashion, samples=150)
    assert found.columns == ("V4", "noise")
    assert found.matrix[1, 3, 0] == pytest.approx(1) != found.matrix[0, 3, 0]
    assert np.abs(found.matrix[..., 1]).max() < 0.05
    swapped = compared(hidden, "full-rotation", fashion, samples=150)
    np.testing.assert_allclose(swapped.matrix[:, 0], found.matrix[..., 0])


def test_each_side_has_its_own_layers_and_preprocessing(fashion):
    options = {"layers": (["4"], ["4", "7"]), "preprocess": [None, lambda x: x.flip(2)]}
    found = compared(small_net(), small_net(), fashion, **options)
    assert found.matrix.shape == (3, 1, 2)
    assert found.matrix[1, 0, 0] < 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: profile("untrained", d, layrs="head"), "Did you mean 'layers'"),
        (lambda d: profile("untrained", d, layers=["blok1"]), "Did you mean 'block1'"),
        (lambda d: profile("untrained", d, layers="head"), "a list of names"),
        (lambda d: profile("untrained", d, measure="cca"), "Unknown measure"),
        (lambda d: profile("untrained", d, samples=401), "only 400 images"),
        (lambda d: compared("untrained", np.ones((399, 3)), d), "400 images but 399 rows"),
        (lambda d: compared("untrained", np.ones((400, 3)), d), "responses is constant"),
        (lambda d: compared("untrained", {"IT": np.full(400, np.nan)}, d), "IT contain NaN"),
        (lambda d: compared("untrained", "untrained", d).plot(19), "The nearest is 20"),
        (lambda d: iw.explore_pair("untrained", np.ones((399, 3)), d), "399 rows"),
        (lambda d: iw.point_clouds(noise=-1), "noise must be from 0 to 3"),
        (lambda d: iw.playground(rotation=3), "Did you mean 'rotate'"),
    ],
)
def test_bad_input(fashion, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fashion)


def test_the_figures_show_the_numbers(fashion):
    depth, pair = (
        profile("untrained", fashion),
        compared("untrained", {"$V1$": fashion[0]}, fashion),
    )
    for figure, values in ((depth.plot(), depth.matrix), (pair.plot(20), pair.matrix[2])):
        np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), values)
        assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(BLOCKS)
    clouds = iw.point_clouds(stretch=4, measure="svcca")
    heights = [bar.get_height() for bar in clouds.plot().axes[2].patches]
    assert heights == [clouds.plain, clouds.debiased, clouds.similarity]
    assert all(each._repr_png_().startswith(b"\x89PNG") for each in (depth, pair, clouds))


def test_the_two_sides_never_share_a_name():
    options = {"sweep": iw.rotation(steps=2), "samples": 20}
    same = iw.compare_models("untrained", "untrained", **options, progress=False)
    assert same._names == ("untrained (first)", "untrained (second)")
    named = {"old": "no-augmentation", "new": "full-rotation"}
    widget = iw.explore_pair(named, **options)
    for found in (iw.compare_models(named, **options, progress=False), widget.wait()):
        assert found._names == ("old", "new")
    widget.close()
    with pytest.raises(ValueError, match="two sides, not 3"):
        iw.compare_models(named, "untrained")
