"""ResNet-50 at 224 pixels, in float32: extraction, and a whole analysis."""

import copy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

import invwidgets as iw
from benchmarks import inputs
from benchmarks.timing import race, report, seconds
from invwidgets.features.cache import FeatureCache
from invwidgets.options import StudyOptions
from invwidgets.runtime.devices import computing_in
from invwidgets.study import open_study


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
    """On the CPU, 240 images at 7 values."""
    _whole(torch.device("cpu"), 240, 7, (2, 4, 8, 16))


def on_gpu() -> None:
    """On a GPU, 2,000 images at 31 values."""
    if torch.cuda.is_available():
        _whole(torch.device("cuda"), 2000, 31, (32, 64, 128, 256, 512))
    else:
        print("A whole ResNet-50 analysis on a GPU: not run, as there is none")


@torch.no_grad()
def _forward(model: nn.Module, batch: Tensor, images: int) -> None:
    with computing_in("float32", batch.device):
        for start in range(0, images, len(batch)):
            model(batch[: images - start])


def _whole(device: torch.device, count: int, steps: int, sizes: tuple[int, ...]) -> None:
    model, data = inputs.resnet(), inputs.images(count)
    batch, trials = inputs.normalized(inputs.enlarged(data[0][: max(sizes)])).to(device), {}
    for layout in (torch.contiguous_format, torch.channels_last):
        laid_out = copy.deepcopy(model).to(device, memory_format=layout)  # type: ignore[call-overload]
        for size in sizes:
            work = partial(_forward, laid_out, batch[:size].contiguous(memory_format=layout))
            trials[race(partial(work, 2 * max(sizes)), laps=2)[0]] = work, size
    work, size = trials[min(trials)]
    run = partial(iw.analyze, device=device, cache=False, progress=False)
    run("untrained", samples=100)
    # Half of the passes come before and half after, so that a drift in speed cancels.
    passes = seconds(partial(work, count * steps // 2))
    ours = seconds(partial(run, model, data, iw.rotation(steps=steps), samples=count))
    passes += seconds(partial(work, count * steps // 2))
    print(
        f"A whole ResNet-50 analysis, {count:,} × {steps} on {device.type}: {ours:.3g} s against "
        f"{passes:.3g} s for its forward passes in batches of {size}; {ours / passes:.2f}× their "
        "time",
        flush=True,
    )
