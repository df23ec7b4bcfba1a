"""Times our work against its bare forward passes, and the solver on a GPU against the CPU's."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.runtime.devices import computing_in
from invwidgets.runtime.randomness import PrivateGenerator
from invwidgets.validation import Array

_SIDE = 224


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        steps = (inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)
        self.body = nn.Sequential(*(part for each in steps for part in _unit(*each)))[:-1]
        self.skip = nn.Sequential(*_unit(inputs, 4 * width, 1, stride)[:2] * (inputs != 4 * width))

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.skip(maps)).relu_()


def _unit(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def untrained_resnet() -> nn.Module:
    """A ResNet-50 of ten classes. It costs what a trained one does, and needs no download."""
    with PrivateGenerator():
        parts, inputs = [*_unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                parts.append(_Bottleneck(inputs, width, 2 if width > 64 and block == 0 else 1))
                inputs = 4 * width
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10)
        return nn.Sequential(*parts, *head).eval()


def against_passes(device: torch.device, count: int, steps: int) -> Iterator[str]:
    """A line for an audit and one for an analysis of `count` images, at about `steps` values."""
    model, (pixels, labels) = untrained_resnet(), read_sample()
    data, (forward, size) = (pixels[:count], labels[:count]), _fastest_passes(model, device)
    options: dict[str, Any] = {"size": _SIDE, "preprocess": "none"}
    options |= {"device": device, "cache": False, "progress": False}
    iw.analyze("untrained", samples=100, device=device, progress=False)  # It compiles the solver.
    suite = [make(steps=max(2, steps // 3)) for make in (iw.rotation, iw.brightness, iw.blur)]

    def audit() -> int:
        return iw.audit(model, data, suite, samples=count, stop_early=False, **options).passes

    def analysis() -> int:
        iw.analyze(model, data, iw.rotation(steps=steps), samples=count, **options)
        return count * steps

    for name, work in (("Audit", audit), ("Analysis", analysis)):
        ours, passes = timed(work, device)
        # As many passes would take as long again, so a quarter of them stand for all.
        bare = 4 * timed(partial(forward, passes // 4), device)[0]
        yield (
            f"{name} of ResNet-50, {passes:,} passes on {device.type}: {ours:.3g} s, which is "
            f"{ours / bare:.2f} times the {bare:.3g} s of those alone in batches of {size}."
        )


def solver_features(count: int, width: int) -> tuple[Array, Array]:
    """Correlated features (count, width) that are never negative, and their ten classes."""
    random, labels = np.random.default_rng(0), np.arange(count) % 10
    causes = random.normal(size=(count, 64)) + random.normal(size=(10, 64))[labels]
    features = causes @ random.normal(size=(64, width)) / 8 + random.normal(size=(count, width))
    return features.clip(0).astype(np.float32), labels


def solvers(device: torch.device, count: int, width: int) -> str:
    """A line on one path of sparse layers, on `device` and on the CPU."""
    data, times = solver_features(count, width), {}
    for each in dict.fromkeys([device, torch.device("cpu")]):
        fit = partial(iw.sparse_path, *data, device=each)
        times[each.type] = min(timed(fit, each)[0] for _ in range(2))
    listed = ", and ".join(f"{seconds:.3g} s on {name}" for name, seconds in times.items())
    return f"One path of {count:,} × {width:,} features: {listed}."


def timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """The seconds until `work` and the `device` are done, and what it returns."""
    started, result = perf_counter(), work()
    torch.ones(1, device=device).item()  # It waits for all that was started there.
    return perf_counter() - started, result


def _fastest_passes(model: nn.Module, device: torch.device) -> tuple[Callable[[int], None], int]:
    """What runs so many images through `model` in its best layout and batch; and that size."""
    sizes, trials = (2, 4, 8) if device.type == "cpu" else (32, 64, 128), {}
    for layout in (torch.contiguous_format, torch.channels_last):
        laid_out = copy.deepcopy(model).to(device, memory_format=layout)  # type: ignore[call-overload]
        for size in sizes:
            batch = torch.full((size, 3, _SIDE, _SIDE), 0.5, device=device)
            work = partial(_forward, laid_out, batch.contiguous(memory_format=layout))
            laps = (timed(partial(work, max(sizes)), device)[0] for _ in range(2))
            trials[min(laps)] = work, size
    return trials[min(trials)]


@torch.no_grad()
def _forward(model: nn.Module, batch: Tensor, images: int) -> None:
    with computing_in("float32", batch.device):
        for start in range(0, images, len(batch)):
            model(batch[: images - start])
