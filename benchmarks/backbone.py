"""ResNet-50 at 224 pixels, in float32: extraction, and a whole analysis."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import invwidgets as iw
from benchmarks import inputs
from benchmarks.solvers import glm_saga
from benchmarks.timing import race, report, seconds
from invwidgets.cli import speed_test
from invwidgets.features.cache import FeatureCache
from invwidgets.options import StudyOptions
from invwidgets.study import open_study
from scripts.photos import write_photos


def extraction() -> None:
    """From stored pixels to features, rotation included, against a plain loop."""
    model, cpu, sweep = inputs.resnet(), torch.device("cpu"), iw.rotation()
    pixels, indices = (255 * inputs.enlarged(inputs.images(192)[0])).byte(), np.arange(192)
    options = StudyOptions(preprocess=inputs.normalized, device=cpu, cache=False)
    reader = open_study(model, pixels, options).reader(sweep, FeatureCache())
    body, found = nn.Sequential(*list(model.children())[:-1]), {}

    def ours() -> None:
        found["ours"] = reader.read(indices, sweep, 10).features

    @torch.no_grad()
    def plain() -> None:
        batches = (inputs.normalized(sweep.fn(batch / 255, 10)) for batch in pixels.split(64))
        found["plain"] = torch.cat([body(batch) for batch in batches])

    our_time, their_time = race(ours, plain, laps=3)
    torch.testing.assert_close(found["ours"], found["plain"], atol=1e-4, rtol=1e-4)
    report("Extraction, 192 images", our_time, "a plain loop in batches of 64", their_time)


def whole() -> None:
    """On the CPU, 60 images at 3 values."""
    _against_passes(torch.device("cpu"), 60, 3)


def _against_passes(device: torch.device, count: int, steps: int) -> None:
    for line in speed_test.against_passes(device, count, steps):
        print(line, flush=True)


def on_gpu() -> None:
    """On a GPU, 2,000 images at 31 values, and the solvers. It needs no network."""
    if not torch.cuda.is_available():
        print("ResNet-50 and the solvers on a GPU: not run, as there is none")
        return
    _against_passes(device := torch.device("cuda"), 2000, 31)
    for width in (128, 2048):
        features, labels = speed_test.solver_features(2000, width)
        lambdas = iw.sparse_path(features, labels, device="cpu").lambdas
        theirs = seconds(partial(glm_saga, features, labels, lambdas, 1e-7, device))
        print(f"{speed_test.solvers(device, 2000, width)} glm_saga takes {theirs:.3g} s on cuda.")


def overlap() -> None:
    """A check of 12-megapixel photos, by a model that only waits, as a GPU would make it."""
    with tempfile.TemporaryDirectory() as folder:
        photos = write_photos(Path(folder), 24, 4000, grain=12)
        for file in list(photos.rglob("*.JPG")):
            for number in range(7):
                file.with_stem(f"{file.stem}-{number}").write_bytes(file.read_bytes())

        def check(wait: float) -> int:
            def model(images: Tensor) -> Tensor:
                time.sleep(wait * len(images))
                return images[:, 0, 0, :4]

            options = {
                "task": "classification",
                "preprocess": "none",
                "stop_early": False,
                "cache": False,
                "progress": False,
            }
            sweep = iw.brightness(values=[0.6, 0.8, 1])
            files = sorted(photos.rglob("*.JPG"))
            return iw.check(model, files, sweep, size=224, **options).passes  # type: ignore[arg-type]

        check(0)
        decoding, passes = speed_test.timed(partial(check, 0), torch.device("cpu"))
        for share in (0.5, 1, 2):
            whole = seconds(partial(check, share * decoding / passes))
            print(
                f"Decoding {decoding:.3g} s, passes {share * decoding:.3g} s: {whole:.3g} s, or "
                f"{whole / decoding / max(1, share):.2f} times the slower"
            )
