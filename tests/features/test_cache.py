"""The cache on disk."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.features import cache as cache_module
from invwidgets.features.cache import FeatureCache, Key
from invwidgets.features.extractor import FeatureBatch
from tests.helpers import Counted, assert_same, coarse_pixels, quietly

SWEEP = iw.rotation(-10, 10, 3)

# Prints how many images the model saw. It dies as it writes the file that the argument numbers.
KERNEL = """
import os, sys
import numpy as np
from invwidgets.features import cache
from tests.helpers import Counted, quietly

cache.WORTH_SECONDS = 0
save, written = np.savez, []

def save_or_die(file, **arrays):
    save(file, **arrays)
    written.append(file)
    if len(written) == int(sys.argv[1]):
        file.truncate(1000)
        os._exit(9)

np.savez = save_or_die
result = quietly(Counted(), samples=500, cache_key="1", preprocess="none")
print(Counted.images, result.matrix().sum().hex())
"""


@pytest.fixture(autouse=True)
def _every_chunk_is_worth_it(monkeypatch):
    monkeypatch.setattr(cache_module, "WORTH_SECONDS", 0)


def computed(model, data, sweep=SWEEP, **options):
    """How many images a run sends through a `Counted`, and its result."""
    Counted.images = 0
    result = quietly(model, data, sweep, **{"cache_key": "1", "preprocess": "none"} | options)
    return Counted.images, result


def kernel(dies_at=0):
    done = subprocess.run(
        [sys.executable, "-c", KERNEL, str(dies_at)], capture_output=True, text=True, check=False
    )
    assert done.returncode == (9 if dies_at else 0), done.stderr
    return done.stdout.split()


def chunk(seed):
    return FeatureBatch(torch.full((100, 250), float(seed)), torch.arange(100))


def test_a_second_run_computes_nothing_and_gives_the_same(fashion):
    first, second = (computed(Counted(), (fashion[0].copy(), fashion[1])) for _ in range(2))
    assert (first[0], second[0]) == (1200, 0)
    assert_same(first[1], second[1], 0)
    np.testing.assert_array_equal(first[1].behavior.flip_rate, second[1].behavior.flip_rate)
    assert computed(Counted(), fashion, iw.rotation(-10, 20, 4))[0] == 400


@pytest.mark.parametrize(
    "change", ["weight", "key", "global", "preprocess", "border", "layer", "precision"]
)
def test_whatever_changes_the_features_changes_the_key(fashion, change, monkeypatch):
    computed(Counted(), fashion)
    model, options = Counted(), {}
    if change == "weight":
        model.net[4].weight.data[0, 0] += 1e-3
    elif change == "global":
        monkeypatch.setattr(Counted, "gain", 2)
    else:
        options = {
            "preprocess": {"preprocess": lambda x: 1 - x},
            "key": {"cache_key": "2"},
            "border": {"sweep": iw.rotation(-10, 10, 3, border="reflect")},
            "layer": {"layer": "net.4"},
            "precision": {"precision": "bfloat16"},
        }[change]
    # A border changes nothing of the untransformed images.
    assert computed(model, fashion, **options)[0] == (800 if change == "border" else 1200)


def test_one_changed_pixel_costs_its_chunk(fashion):
    result, images = computed(Counted(), fashion)[1], fashion[0].copy()
    images[result.indices[-1], 0, 0] ^= 1
    assert computed(Counted(), (images, fashion[1]))[0] == 3 * 150


def test_a_users_transform_is_known_by_what_it_makes(fashion):
    def powers(extra):
        return iw.Sweep(lambda x, v: x ** (v + extra * (v == 3)), [1, 2, 3], identity=1)

    assert [computed(Counted(), fashion, powers(e))[0] for e in (0, 0, 1)] == [1200, 0, 400]


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)])
def test_a_users_code_is_kept_on_disk_only_under_a_key(fashion, cache, wrap):
    model = wrap(Counted().eval())
    assert computed(model, fashion, cache_key=None)[0] == 1200
    assert computed(model, fashion, cache=False)[0] == 1200
    assert list(cache.iterdir()) == []
    assert [computed(model, fashion, cache_key=key)[0] for key in "aab"] == [1200, 0, 1200]


def test_quick_features_are_not_written(fashion, cache, monkeypatch):
    monkeypatch.setattr(cache_module, "WORTH_SECONDS", 60)
    computed(Counted(), fashion)
    assert list(cache.iterdir()) == []


@pytest.mark.slow
def test_a_new_kernel_picks_up_after_a_kill_in_mid_write(cache):
    kernel(dies_at=4)
    assert sorted(path.suffix for path in cache.iterdir()) == [".npz"] * 3 + [".part"]
    (draft,) = cache.glob("*.part")
    os.utime(draft, (0, 0))
    assert kernel() == ["750", quietly(Counted(), samples=500, cache=False).matrix().sum().hex()]
    assert not draft.exists()


@pytest.mark.slow
def test_two_kernels_share_a_cache_that_is_too_small_for_them(cache, monkeypatch):
    monkeypatch.setenv("INVWIDGETS_CACHE_GB", "0.00015")
    with ThreadPoolExecutor(2) as pool:
        sums = {answer[1] for answer in pool.map(kernel, [0, 0])}
    assert sums == {quietly(Counted(), samples=500, cache=False).matrix().sum().hex()}
    assert 0 < len(list(cache.iterdir())) < 6


@pytest.mark.parametrize("damage", ["empty", "cut", "bit"])
def test_a_damaged_file_is_computed_again(fashion, cache, damage):
    expected, file = computed(Counted(), fashion)[1], next(cache.iterdir())
    content = bytearray(file.read_bytes())
    content[5000] ^= 1
    file.write_bytes({"empty": b"", "cut": content[:4000], "bit": content}[damage])
    count, result = computed(Counted(), fashion)
    assert count in (150, 250)
    assert_same(result, expected, 0)
    assert computed(Counted(), fashion)[0] == 0


@pytest.mark.parametrize("fault", ["fills up", "nearly full", "not a folder"])
def test_a_disk_that_fails_costs_only_the_cache(fashion, cache, monkeypatch, tmp_path, fault):
    def fill_up(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "fills up":
        monkeypatch.setattr(np, "savez", fill_up)
    elif fault == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    else:
        (tmp_path / "file").touch()
        monkeypatch.setenv("INVWIDGETS_CACHE", str(tmp_path / "file"))
    result = computed(Counted(), fashion)[1]
    assert sum("could not be cached" in note for note in result.notes) == 1
    assert_same(result, quietly(Counted(), fashion, cache=False), 0)
    assert list(cache.iterdir()) == []


def test_the_size_is_bounded_and_what_was_used_last_stays(cache, monkeypatch):
    monkeypatch.setenv("INVWIDGETS_CACHE_GB", "0.001")
    (cache / "thesis.npz").write_text("not ours")
    store, keys = FeatureCache(), [Key(f"{number:064x}", True) for number in range(30)]
    for number, key in enumerate(keys):
        store.put(key, chunk(number), seconds=1)
        for path in cache.glob("v3-*"):  # A second passes, whatever the clock's resolution.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert store.get(keys[0], "cpu").features[0, 0] == 0
        assert sum(path.stat().st_size for path in cache.iterdir()) <= 10**6
    assert [store.get(key, "cpu") is None for key in (keys[1], keys[-1])] == [True, False]
    assert (cache / "thesis.npz").exists()


def test_an_explorer_finds_what_analyze_left_until_it_is_refreshed(fashion, explore):
    computed(Counted(), fashion)
    Counted.images = 0
    explorer = explore(
        Counted(), fashion, sweep=SWEEP, samples=400, cache_key="1", preprocess="none"
    )
    explorer.wait()
    assert Counted.images == 0
    explorer.refresh()
    explorer.wait()
    assert Counted.images == 1200


def test_bad_settings(fashion, monkeypatch):
    with pytest.raises(TypeError, match="INVWIDGETS_CACHE chooses the folder"):
        quietly(coarse_pixels, fashion, cache="here")
    monkeypatch.setenv("INVWIDGETS_CACHE_GB", "4 GB")
    with pytest.raises(ValueError, match="number of gigabytes"):
        computed(Counted(), fashion)


def test_what_cannot_change_the_features_keeps_the_key(fashion, monkeypatch):
    computed(Counted(), fashion)
    for library in ("timm", "sklearn", "transformers"):  # As if the user had since imported them.
        monkeypatch.setitem(sys.modules, library, SimpleNamespace(__version__="0.0.1"))
    renamed = iw.Sweep(SWEEP.fn, SWEEP.values, name="turn", identity=0)
    assert computed(Counted().eval(), fashion, renamed, l1_ratio=0.5, measure="svcca")[0] == 0
