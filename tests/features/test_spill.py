"""Analyses whose features do not fit in memory at once."""

import gc
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from invwidgets.features import spill
from invwidgets.metrics import transfer
from tests.helpers import assert_same, coarse_pixels, drifting, of_features, quietly


def test_changes_to_a_copy_on_write_map_survive(tmp_path):
    features, labels, values = drifting()
    np.save(tmp_path / "z.npy", np.zeros_like(features))
    mapped = np.load(tmp_path / "z.npy", mmap_mode="c")
    mapped[:] = features
    assert_same(of_features(mapped, labels, values), of_features(features, labels, values), 0)
    np.testing.assert_array_equal(mapped, features)


@pytest.mark.parametrize("model", [coarse_pixels, "raw-pixels"])
def test_features_that_wait_on_disk_give_the_same_and_leave_nothing(
    fashion, cache, monkeypatch, model
):
    expected, spilled, write = quietly(model, fashion, cache=False), [], spill._spill
    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setattr(transfer, "_CACHE_BYTES", 0)
    monkeypatch.setattr(spill, "_spill", lambda z: spilled.append(write(z)) or spilled[-1])
    assert_same(quietly(model, fashion, cache=False), expected, 0)
    assert [bool(each) for each in spilled] == [True] * 3
    spilled.clear()
    gc.collect()
    assert list(cache.iterdir()) == []
    assert not any(str(cache) in mapping.path for mapping in psutil.Process().memory_maps())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert_same(quietly(model, fashion, cache=False), expected, 0)
