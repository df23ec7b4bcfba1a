import os
import threading
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.features.extractor import Extractor
from invwidgets.sparse import fit, moments
from tests.pretend_gpu import pretend_gpu

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or else importing it asks the internet for news.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process takes all browser tests, with one JupyterLab. Other files go whole to either."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            group = "browser" if item.get_closest_marker("browser") else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("backbones") and not find_spec("timm"):
        pytest.skip("run: python3 dev.py --backbones test")


@pytest.fixture
def gpu():
    """A real GPU where there is one, and then None; otherwise the pretend one."""
    with nullcontext() if torch.cuda.is_available() else pretend_gpu() as pretended:
        yield pretended


@pytest.fixture
def pretended(gpu):
    """The pretend GPU, for what a real one cannot be made to do."""
    return gpu or pytest.skip("there is a real GPU")


@pytest.fixture(scope="session", autouse=True)
def _not_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INVWIDGETS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty folder for the cache on disk."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("INVWIDGETS_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def fashion():
    """400 of the built-in images, (n, 28, 28) uint8, and their labels."""
    images, labels = read_sample()
    return images[:400], labels[:400].astype(np.int64)


@pytest.fixture(scope="session")
def folder(fashion, tmp_path_factory):
    """The first 120 of those as PNG files, in folders named by class. Tests must not change it."""
    root = tmp_path_factory.mktemp("images")
    for index, (image, label) in enumerate(zip(fashion[0][:120], fashion[1], strict=False)):
        path = root / CLASS_NAMES[label].replace("/", "-") / f"{index:03}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
    return root


@pytest.fixture(params=["compiled", "batched"])
def solver(request, monkeypatch):
    """Runs the test with each solver, on the CPU."""
    monkeypatch.setattr(fit, "is_batched", lambda _: request.param == "batched")
    monkeypatch.setattr(moments, "is_compiled", lambda _: request.param == "compiled")
    return request.param


@pytest.fixture
def explore():
    """`iw.explore` on few images and steps, closed after the test."""
    opened = []

    def open_explorer(*args, **options):
        options = {"sweep": iw.rotation(-15, 15, 7), "samples": 250} | options
        opened.append(iw.explore(*args, **options))
        return opened[-1]

    yield open_explorer
    for explorer in opened:
        explorer.close()


@pytest.fixture
def explore_features(explore):
    """The same for a model without a task, which the explorer takes if asked for its features."""
    return partial(explore, pool="mean")


class Passes:
    """Counts the images that go through any model, and can hold up the thread that sends them."""

    def __init__(self):
        self.images, self.hold_after = 0, None
        self.arrived, self.go = threading.Event(), threading.Event()

    def take(self):
        """The count since the last call."""
        images, self.images = self.images, 0
        return images

    def count(self, images):
        self.images += images
        if self.hold_after is not None and self.images > self.hold_after:
            self.hold_after = None
            self.arrived.set()
            assert self.go.wait(60)


@pytest.fixture
def passes(monkeypatch):
    """A `Passes`. Unlike a model that counts for itself, it leaves the model's key alone."""
    counter, call = Passes(), Extractor.__call__

    def counted(extractor, inputs, points=None):
        counter.count(len(inputs))
        return call(extractor, inputs, points)

    monkeypatch.setattr(Extractor, "__call__", counted)
    return counter
