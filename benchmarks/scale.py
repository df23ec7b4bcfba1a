"""Time and memory of large inputs, on Linux."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import invwidgets as iw
from benchmarks.timing import apart, peak_memory, seconds

STEPS, IMAGES, WIDTH, CLASSES = 31, 20_000, 2048, 10


def growth() -> None:
    """From 200 to 20,000 images, on generated features in a mapped file of 5 GB."""
    with tempfile.TemporaryDirectory() as folder:
        file, times = Path(folder) / "features.npy", {}
        _generate(file)
        for count in (200, 300, 2000, 3000, IMAGES):
            times[count], peak, error = apart(_analyze, file, count)
            ratio = (
                f", {times[count] / times[count // 10]:.1f}× that of a tenth"
                if count // 10 in times
                else ""
            )
            cka = f"CKA estimated to a standard error of {error:.2g}" if error else "CKA exact"
            print(
                f"{count:,} × {WIDTH:,} × {STEPS}: {times[count]:.3g} s{ratio}; "
                f"{peak / 1e9:.2f} GB at the peak; {cka}",
                flush=True,
            )


def similarity() -> None:
    """The memory of `cka` on wide and tall inputs, and of a depth profile."""
    for shape in ((200, 500_000), (500_000, 200)):
        print(apart(_pair, shape), flush=True)
    for pool in ("auto", "none"):
        print(apart(_profile, pool), flush=True)


def _generate(file: Path) -> None:
    """Rectified features of 64 factors, which drift along the sweep."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    factors = normal(IMAGES, 64) + normal(CLASSES, 64)[np.arange(IMAGES) % CLASSES]
    base = factors @ normal(64, WIDTH) / 8 + normal(IMAGES, WIDTH)
    drift = normal(IMAGES, 64) @ normal(64, WIDTH) / 8
    features = np.lib.format.open_memmap(file, "w+", np.float32, (STEPS, IMAGES, WIDTH))
    for step, share in enumerate(np.linspace(-1, 1, STEPS).tolist()):
        features[step] = np.maximum(base + share * drift, 0)
    features.flush()


def _analyze(file: Path, count: int) -> tuple[float, int, float]:
    features, labels = np.load(file, mmap_mode="r"), np.arange(IMAGES) % CLASSES
    iw.analyze("untrained", samples=100, progress=False)
    results: list[iw.Result] = []
    values = np.arange(STEPS) - STEPS // 2
    time = seconds(
        lambda: results.append(
            iw.analyze_features(features, labels, values, samples=count, progress=False)
        )
    )
    return time, peak_memory(), results[0].cka_error


def _profile(pool: str) -> str:
    found: list[Any] = []
    call = partial(iw.depth_profile, samples=200, pool=pool, cache=False, progress=False)
    time = seconds(lambda: found.append(call("timm:resnet18.a1_in1k", None, iw.rotation(steps=11))))
    about = f"{len(found[0].layers)} layers × 200 images × 11 values, pool={pool!r}"
    peak = peak_memory() / 1e9
    return f"Depth profile of ResNet-18, {about}: {time:.3g} s; {peak:.2f} GB at the peak"


def _pair(shape: tuple[int, int]) -> str:
    x, y = (np.random.default_rng(seed).random(shape, np.float32) for seed in (0, 1))
    iw.cka(x[:9, :9], y[:9, :9])
    before = peak_memory()
    time = seconds(lambda: iw.cka(x, y))
    more = (peak_memory() - before) / 1e6
    return f"cka of {shape[0]:,} × {shape[1]:,}: {time:.2g} s; {more:.0f} MB more"
