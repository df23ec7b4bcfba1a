"""Analyses that do not fit in memory at once, and the limits of containers."""

import gc
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import invwidgets as iw
from invwidgets.features import spill
from invwidgets.metrics import transfer
from invwidgets.runtime import limits
from invwidgets.similarity import hsic, pairwise
from tests.helpers import assert_same, card_of, coarse_pixels, drifting, of_features, quietly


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


@pytest.mark.parametrize("width", [8, 200])
def test_the_size_of_the_tiles_does_not_matter(monkeypatch, width):
    given = drifting(n=2500 if width == 8 else 240, d=width)
    expected = of_features(*given).cka()
    monkeypatch.setattr(hsic, "_TILE_ELEMENTS", 5000)
    monkeypatch.setattr(hsic, "_COLUMNS", 70)
    np.testing.assert_allclose(of_features(*given).cka(), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [3, 150])
def test_estimated_cka_says_so_and_lies_within_its_error(monkeypatch, tmp_path, classes):
    given = drifting(steps=3, drift=1, n=1200, d=300, classes=classes)
    exact = of_features(*given, lambdas=[1])
    assert exact.cka_error == 0
    monkeypatch.setattr(pairwise, "EXACT_IMAGES", 300)
    monkeypatch.setattr(pairwise, "BATCH", 150)
    results = [of_features(*given, lambdas=[1], seed=seed) for seed in range(12)]
    errors = np.array([result.cka_error for result in results])
    for debiased in (False, True):
        misses = np.array([r.cka(debiased)[0, 2] for r in results]) - exact.cka(debiased)[0, 2]
        assert 0.2 < np.sqrt(np.mean(misses**2) / np.mean(errors**2)) < 1.3
        assert abs(misses.mean()) < errors.mean()
    assert f"standard error is at most {errors[0]:.2g}" in " ".join(results[0].notes)
    results[0].save(tmp_path / "result")
    loaded = iw.load(tmp_path / "result")
    assert loaded.cka_error == errors[0]
    assert card_of(iw.explore(loaded), "cka")["subtitle"].endswith(f"up to {errors[0]:.2g}")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "2000000000"}),
        (
            "0::/job/step",
            {"job/step/cpu.max": "max 100000", "job/cpu.max": "75000 50000"}
            | {"job/step/memory.max": "2000000000", "memory.max": "max"},
        ),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}
            | {"memory/memory.limit_in_bytes": "2000000000"},
        ),
    ],
)
def test_the_limits_of_a_container(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "own")
    assert limits.core_limit() == np.inf
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (limits.core_limit(), limits.memory_limit()) == (1.5, 1.5e9)


def test_work_keeps_to_the_granted_cores_and_puts_the_setting_back(fashion, monkeypatch, explore):
    monkeypatch.setenv("CPU_LIMIT", "1.0")
    before, seen = torch.get_num_threads(), set()

    def model(images):
        seen.add(torch.get_num_threads())
        return coarse_pixels(images)

    quietly(model, fashion)
    explore(model, fashion, background=False).wait()
    assert (seen, torch.get_num_threads()) == ({1}, before)
