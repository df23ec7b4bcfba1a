"""Time and memory as the images grow, on generated features in a mapped file of 5 GB."""

import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import invwidgets as iw
from benchmarks.timing import seconds

STEPS, IMAGES, WIDTH, CLASSES = 31, 20_000, 2048, 10


def growth() -> None:
    """From 200 to 20,000 images, each in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        file, times = Path(folder) / "features.npy", {}
        _generate(file)
        for count in (200, 300, 2000, 3000, IMAGES):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                times[count], peak, error = pool.submit(_analyze, file, count).result()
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
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return time, 1024 * int(peak), results[0].cka_error
