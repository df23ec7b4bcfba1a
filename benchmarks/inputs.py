"""Real features and photos for the benchmarks. Those that take minutes are kept in build/."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.models.builtin import load_builtin
from invwidgets.validation import Array

RESNET = "resnet50.a1_in1k"
_KEPT = Path(__file__).parents[1] / "build"


def resnet() -> nn.Module:
    """The pretrained ResNet-50."""
    import timm

    return timm.create_model(RESNET, pretrained=True).eval()


def images(count: int) -> tuple[Array, Array]:
    """The first of the built-in images, (n, 28, 28) uint8, and their labels."""
    pixels, labels = read_sample()
    return pixels[:count], labels[:count].astype(np.int64)


def enlarged(pixels: Array) -> Tensor:
    """The same as color images of 224 pixels, from 0 to 1."""
    gray = torch.from_numpy(pixels[:, None] / np.float32(255))
    return nn.functional.interpolate(gray, 224, mode="bilinear").repeat(1, 3, 1, 1)


def normalized(batch: Tensor) -> Tensor:
    """By ImageNet's statistics."""
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return (batch - mean.to(batch.device)) / spread.to(batch.device)


@torch.no_grad()
def narrow_features() -> tuple[Array, Array]:
    """The unaugmented CNN's features, (31, 2000, 128), and the labels."""
    (pixels, labels), sweep = images(2000), iw.rotation()
    body = nn.Sequential(*list(load_builtin("no-augmentation").children())[:-1])
    batch = torch.from_numpy(pixels[:, None] / np.float32(255))
    return np.stack([body(sweep.fn(batch, value)).numpy() for value in sweep.values]), labels


@torch.no_grad()
def wide_features(steps: int, count: int) -> tuple[Array, Array]:
    """ResNet-50's features at 224 pixels, (steps, count, 2048), and the labels."""
    (pixels, labels), file = images(count), _KEPT / f"{RESNET}-{steps}-{count}.npy"
    if not file.exists():
        print(f"Extracting {steps} × {count:,} ResNet-50 features, once.", flush=True)
        model, sweep = resnet(), iw.rotation(steps=steps)
        body = nn.Sequential(*list(model.children())[:-1])
        body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        features = np.empty((steps, count, 2048), np.float32)
        for start in range(0, count, 8):
            batch = enlarged(pixels[start : start + 8])
            for step, value in enumerate(sweep.values):
                features[step, start : start + 8] = body(normalized(sweep.fn(batch, value)))
        _KEPT.mkdir(exist_ok=True)
        np.save(file, features)
    return np.load(file), labels
