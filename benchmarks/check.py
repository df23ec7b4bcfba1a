"""`iw.check` on photos: those of the folder in BENCHMARK_PHOTOS, or else generated ones."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import invwidgets as iw
from benchmarks import inputs
from benchmarks.timing import apart, peak_memory, seconds, where_time_goes
from invwidgets.data.images import ImageSet
from invwidgets.modalities.images import ImageModality
from scripts.photos import write_photos

SMALL_RESNET = "resnet18.a1_in1k"


def first_answer() -> None:
    """ResNet-50 under blur, from the start of a new process to its end."""
    inputs.resnet()  # Its download is not timed.
    command = [sys.executable, "-m", "invwidgets", "check", f"timm:{inputs.RESNET}"]
    with _photos_and_empty_cache() as photos:
        started = perf_counter()
        done = subprocess.run(
            [*command, photos, "--transform", "blur", "--quiet"], stdout=subprocess.PIPE, text=True
        )
        print(f"ResNet-50 under blur: {perf_counter() - started:.3g} s\n{done.stdout}", flush=True)


def overhead() -> None:
    """ResNet-18 on 500 photos at 5 values: where the time goes, and a plain loop's time."""
    import timm
    from timm.data import create_transform, resolve_model_data_config

    model, sweep = timm.create_model(SMALL_RESNET, pretrained=True).eval(), iw.rotation(steps=5)
    parts = {
        "decoding": (ImageSet, "read"),
        "transforms": (ImageModality, "model_inputs"),
        "forward passes": (type(model), "forward"),
    }

    @torch.no_grad()
    def plain_loop(files: list[Path]) -> None:
        preprocess = create_transform(**resolve_model_data_config(model))
        for start in range(0, len(files), 16):
            pictures = (Image.open(file).convert("RGB") for file in files[start : start + 16])
            batch = torch.stack([preprocess(picture) for picture in pictures])
            for value in sweep.values.tolist():
                model(sweep.fn(batch, value))

    with _photos_and_empty_cache() as photos:
        # The stopwatch reads the clock, so the model is vouched for to keep the cache at work.
        run = partial(
            iw.check, model, photos, sweep, stop_early=False, progress=False, cache_key=""
        )
        run(samples=4, seed=1)
        ours, shares = where_time_goes(partial(run, samples=500), parts)
        theirs = seconds(partial(plain_loop, sorted(photos.glob("*/*"))[:500]))
    print(
        f"A whole ResNet-18 check: {ours:.3g} s, of which {shares}; "
        f"{theirs / ours:.2f}× as fast as a plain loop",
        flush=True,
    )


def growth() -> None:
    """Time and memory for 1,000 and 10,000 photos, which ResNet-18 gets at 96 pixels."""
    with _photos_and_empty_cache() as photos:
        files = sorted(photos.glob("*/*"))
        for task in ("classification", "embedding"):
            few, many = (apart(_measure, files, count, task) for count in (1000, 10_000))
            print(
                f"Ten times the photos, {task}: {many[0] / few[0]:.1f}× the time ({few[0]:.3g} s "
                f"to {many[0]:.3g} s), and a peak of {few[1] / 1e6:.0f} MB to "
                f"{many[1] / 1e6:.0f} MB",
                flush=True,
            )


def _measure(files: list[Path], count: int, task: str) -> tuple[float, int]:
    import timm

    model = timm.create_model(SMALL_RESNET, pretrained=True)
    repeated = [files[index] for index in np.arange(count) % len(files)]
    run = partial(iw.check, model, repeated, iw.rotation(0, 10, 2), task=task, size=96, cache=False)
    run(samples=4, progress=False)
    return seconds(partial(run, samples=count, stop_early=False, progress=False)), peak_memory()


@contextmanager
def _photos_and_empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        given = os.environ.get("BENCHMARK_PHOTOS")
        with patch.dict(os.environ, INVWIDGETS_CACHE=f"{scratch}/cache"):
            yield Path(given) if given else write_photos(Path(scratch) / "photos", 500)
