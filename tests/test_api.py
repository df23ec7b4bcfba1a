"""Bad input gets an error that names the cause."""

import numpy as np
import pytest
import torch

import invwidgets as iw
from tests.helpers import blobs, coarse_pixels, drifting, of_features, quietly, small_net

IMAGES = np.random.default_rng(0).random((40, 8, 8))
LABELS = np.arange(40) % 2
X, Y = blobs()


def poisoned(array, index):
    array = array.astype(float)
    array[index] = np.nan
    return array


OPTIONS = [
    ({"data": (IMAGES, np.zeros(40))}, ValueError, "only one class"),
    ({"data": (IMAGES[:6], LABELS[:6])}, ValueError, "Too few images: 6"),
    ({"data": (IMAGES[:0], LABELS[:0])}, ValueError, "no images"),
    ({"data": (IMAGES, LABELS[:30])}, ValueError, "40 images but 30 labels"),
    ({"data": (poisoned(IMAGES, (3, 1, 2)), LABELS)}, ValueError, r"NaN.*\[3, 1, 2\]"),
    ({"data": (IMAGES, poisoned(LABELS, 5))}, ValueError, r"labels contain NaN.*\[5\]"),
    ({"data": (IMAGES, ["a", None] * 20)}, ValueError, "missing value"),
    ({"data": (IMAGES, LABELS + 0.5)}, ValueError, "must be classes"),
    ({"data": (IMAGES, 0.9 * np.eye(2)[LABELS])}, ValueError, "argmax"),
    ({"data": (IMAGES * 4 - 2, LABELS)}, ValueError, "normalized.*preprocess="),
    ({"data": (IMAGES * 255, LABELS)}, ValueError, "255"),
    ({"data": (IMAGES[:, 0], LABELS)}, ValueError, r"shape \(40, 8\)"),
    ({"data": {"images": IMAGES}}, TypeError, "cannot be a dict"),
    ({"size": 0}, ValueError, "size"),
    ({"head_classes": "cat"}, TypeError, "head_classes must be a list"),
    ({"model": "ful-rotation"}, ValueError, "Did you mean 'full-rotation'"),
    ({"model": 3}, TypeError, "a torch module, a function"),
    ({"model": small_net().state_dict()}, TypeError, "state dict"),
    ({"model": "untrained", "layer": "hiden"}, ValueError, "Did you mean 'hidden'"),
    ({"model": "untrained", "layer": "head.weight"}, ValueError, "Did you mean 'head'"),
    ({"layer": "fc"}, ValueError, "no layers"),
    ({"sample": 20}, TypeError, "Did you mean 'samples'"),
    ({"samples": 41}, ValueError, "only 40 images"),
    ({"samples": 2.5}, TypeError, "whole number"),
    ({"sweep": "rotation"}, TypeError, "must be a Sweep"),
    ({"groups": [1, 2]}, ValueError, "40 images but 2 groups"),
    ({"groups": [1] * 40}, ValueError, "1 groups"),
    ({"l1_ratio": 0}, ValueError, "l1_ratio must be above 0"),
    ({"lambdas": 0}, ValueError, "at least 1"),
    ({"lambdas": [1, -1]}, ValueError, "above 0"),
    ({"holdout": 1}, ValueError, "holdout"),
    ({"scale": "features"}, ValueError, "Did you mean 'feature'"),
    ({"pool": "avg"}, ValueError, "Unknown pool"),
    ({"preprocess": 1}, TypeError, "must be a name such as"),
    ({"device": "gpu"}, ValueError, "Unknown device"),
    ({"device": "cuda:99"}, ValueError, 'GPU. Use device="auto"'),
]


@pytest.mark.parametrize("entry", [iw.analyze, iw.explore], ids=["analyze", "explore"])
@pytest.mark.parametrize(("options", "kind", "message"), OPTIONS, ids=[case[2] for case in OPTIONS])
def test_bad_arguments(entry, options, kind, message):
    with pytest.raises(kind, match=message):
        entry(**{"model": coarse_pixels, "data": (IMAGES, LABELS)} | options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(ValueError, match="finds no CUDA GPU"):
        iw.analyze("untrained", device="cuda")


def with_model(model, sweep=None, **options):
    return lambda: quietly(model, (IMAGES, LABELS), sweep, **options)


CALLS = [
    (lambda: iw.rotation(15, -15), ValueError, "reversed. Use -15 to 15"),
    (lambda: iw.scaling(1, 1), ValueError, "empty"),
    (lambda: iw.rotation(steps=1), ValueError, "steps must be at least 2"),
    (lambda: iw.rotation(np.nan, 3), ValueError, "NaN"),
    (lambda: iw.rotation(step=3), TypeError, "Did you mean 'steps'"),
    (lambda: iw.scaling(0, 1), ValueError, "from 0.01 to 100"),
    (lambda: iw.brightness(-1, 1), ValueError, "at least 0"),
    (lambda: iw.shear(border="mirror"), ValueError, "fill, reflect, crop"),
    (lambda: iw.Sweep(torch.mul, []), ValueError, "at least 2 values"),
    (lambda: iw.Sweep(torch.mul, [1, 3, 2]), ValueError, "rise or fall"),
    (lambda: iw.Sweep("rotate", [1, 2]), TypeError, "function"),
    (lambda: iw.analyse, AttributeError, "analyze"),
    (with_model(small_net()), ValueError, r"failed on images of shape \(1, 8, 8\)"),
    (with_model("untrained", size=8), ValueError, "28 × 28"),
    (with_model(lambda x: None), TypeError, "returned NoneType"),
    (with_model(lambda x: x.sum()), ValueError, "one row for each image"),
    (with_model(lambda x: {"a": x, "b": x}), ValueError, r"\['a', 'b'\]"),
    (with_model(lambda x: x.flatten(1).repeat(1, 200)), ValueError, "12,800 features"),
    (with_model(lambda x: x, pool="cls"), ValueError, "needs tokens"),
    (with_model(coarse_pixels, iw.Sweep(lambda x, v: x[0], [1, 2])), ValueError, "turned shape"),
    (
        with_model(lambda x: coarse_pixels(x).log(), iw.brightness(0, 1, 2)),
        ValueError,
        r"image \d+ are NaN or infinite at brightness 0×",
    ),
    (lambda: of_features(X, Y, [0, 1]), ValueError, r"\(τ, n, d\)"),
    (lambda: of_features(*drifting()[:2], [0, 1]), ValueError, "5 transforms but 2 values"),
    (lambda: of_features(*drifting()[:2], range(3, 8)), ValueError, "Pass reference="),
    (lambda: of_features(*drifting(), reference=5), ValueError, "from -5 to 4"),
    (lambda: of_features(*drifting(), reference=X[:9]), ValueError, r"\(240, 24\)"),
    (lambda: of_features(*drifting(), predictions=Y), ValueError, r"\(5, 240\)"),
    (
        lambda: of_features(poisoned(drifting()[0], (4, 17, 0)), *drifting()[1:]),
        ValueError,
        "image 17 are NaN or infinite at the transform with index 4",
    ),
    (lambda: of_features(*drifting()).matrix("cosin"), ValueError, "Did you mean 'cosine'"),
    (lambda: of_features(*drifting()).matrix(np.subtract), TypeError, "one number"),
    (lambda: of_features(*drifting()).transfer(20), ValueError, "from -20 to 19"),
    (lambda: of_features(*drifting()).associativity(merge="min"), ValueError, "Unknown merge"),
    (lambda: iw.sparse_path(poisoned(X, (2, 2)), Y), ValueError, "NaN"),
    (lambda: iw.sparse_path(X, Y[1:]), ValueError, "lengths differ"),
    (lambda: iw.sparse_path(X[:, 0], Y), ValueError, r"\(n, d\)"),
    (lambda: iw.cka(X, X[1:]), ValueError, "240 rows and y has 239"),
    (lambda: iw.cka(X, np.full_like(X, 0.1)), ValueError, "y is constant"),
    (lambda: iw.cka(X, poisoned(X, (0, 0))), ValueError, "NaN"),
    (lambda: iw.cka(X[:3], X[:3], debiased=True), ValueError, "at least 4 rows"),
    (lambda: iw.cka(X, X, kernel="poly"), ValueError, "Unknown kernel"),
    (lambda: iw.cka(X, np.arange(240) < 9, kernel="rbf"), ValueError, "median distance is 0"),
    (lambda: iw.cka(np.eye(5), X[:5], debiased=True), ValueError, "undefined"),
]


@pytest.mark.parametrize(("call", "kind", "message"), CALLS, ids=[case[2] for case in CALLS])
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize("option", [{"layer": "hidden"}, {"samples": 50}, {"depth": True}], ids=str)
def test_a_finished_result_takes_no_options_that_need_a_model(option):
    with pytest.raises(ValueError, match=f"Leave out {next(iter(option))},"):
        iw.explore(of_features(*drifting()), **option)


@pytest.mark.parametrize(
    ("function", "sweeps"),
    [
        ("analyze", iw.rotation()),
        ("check", iw.rotation(steps=3) * iw.scaling(steps=3)),
        ("audit", [iw.rotation(), iw.blur()]),
        ("audit", {"tilt": iw.rotation()}),
        ("explore_audit", iw.camera()),
    ],
)
def test_a_sweep_in_place_of_the_data_is_named(function, sweeps):
    with pytest.raises(TypeError, match="images come before the sweep"):
        getattr(iw, function)("untrained", sweeps)


def test_the_diagnosis_keeps_class_names_as_text_in_a_notebook(fashion):
    names = np.array([f"<b>{label}" for label in range(10)])[fashion[1]]
    options = {"samples": 200, "lambdas": 3, "progress": False}
    result = iw.analyze("no-augmentation", (fashion[0], names), iw.rotation(steps=3), **options)
    assert "&lt;b&gt;" in result.diagnosis._repr_html_()
    assert "<b>" not in result.diagnosis._repr_html_()
