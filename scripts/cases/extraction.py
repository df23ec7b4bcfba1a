"""Runs one model under some transforms, and keeps its features. A run that stopped resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor, nn
from torch.nn import functional

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.models.loading import load_model
from invwidgets.runtime.files import atomic_write
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array
from invwidgets.workshop.zoo.catalog import tested_sweep, zoo_entry
from scripts.repository.training import images_for

WORK = Path(__file__).parents[2] / "build" / "cases"
ANALYZED, LABELLED, TRAINED = 2000, 3000, 4000
_BATCH = 100

# The widest range of each transform. Leaving out its outer values gives two narrower ones.
VALUES: dict[str, list[float]] = {
    "rotation": [-15, -6, -2, 0, 2, 6, 15],
    "scaling": [0.7, 0.9, 0.97, 1, 1.03, 1.1, 1.3],
    "translation": [-12.5, -6.25, -3.125, 0, 3.125, 6.25, 12.5],
    "shear": [-15, -6, -2, 0, 2, 6, 15],
    "brightness": [0.25, 0.6, 0.8, 1, 1.2, 1.4, 1.75],
    "contrast": [0.4, 0.65, 0.85, 1, 1.15, 1.35, 1.6],
    "gamma": [0.5, 0.7, 0.85, 1, 1.2, 1.5, 2],
    "hue": [-45, -20, -10, 0, 10, 20, 45],
    "blur": [0, 0.3, 0.4, 0.5, 0.8],
    "noise": [0, 0.005, 0.01, 0.02, 0.05],
}


@dataclass(frozen=True)
class Classifier:
    """A model, cut before its last linear layer."""

    features: Callable[[Tensor], Tensor]
    weight: Array  # (classes, d)
    bias: Array


def extract(split: str, spec: str, transforms: Sequence[str], folder: Path) -> None:
    """Keep the features of the model `spec` under each of `transforms`.

    Args:
        split: "development" or "final".
        spec: "FILE.py:NAME" for a classifier of the folder's classes; "TIMM_NAME@SIDE" for a frozen
            backbone, which gets a logistic head; or "zoo:NAME" for a model of the repository, which
            brings its own transform and images.
        transforms: Names from `VALUES`.
        folder: Holds train and test, each with a folder of equally large images for each class.
    """
    name = Path(spec.rpartition(":")[2]).name
    if in_zoo := spec.startswith("zoo:"):
        transforms = [zoo_entry(name).transform]
    files = {each: WORK / split / name / f"{each}.npz" for each in transforms}
    if not (missing := [each for each, file in files.items() if not file.exists()]):
        return
    if in_zoo:
        classifier, (images, labels) = _cut(iw.repository_model(name)), _fashion()
    else:
        classifier = _frozen(spec, folder) if "@" in spec else _cut(load_model(spec, None))
        images, labels = _read(folder / "test", ANALYZED + LABELLED)
    reference = _features(classifier.features, images)
    for transform in missing:
        sweep = SWEEPS[transform](values=VALUES[transform])
        if in_zoo:
            sweep = tested_sweep(transform, steps=7)
        features = [
            reference if value == sweep.identity else _at(classifier, images, sweep, value)
            for value in sweep.values.tolist()
        ]
        files[transform].parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(files[transform]) as file:
            np.savez(
                file,
                features=np.stack(features),
                labels=labels,
                values=sweep.values,
                identity=np.array(sweep.identity),
                weight=classifier.weight,
                bias=classifier.bias,
                kind="zoo" if in_zoo else "frozen" if "@" in spec else "trained",
            )


def _at(classifier: Classifier, images: Tensor, sweep: Sweep, value: float) -> Array:
    return _features(classifier.features, sweep.fn(images, value))


@torch.no_grad()
def _features(body: Callable[[Tensor], Tensor], images: Tensor) -> Array:
    batches = (each.contiguous(memory_format=torch.channels_last) for each in images.split(_BATCH))
    return torch.cat([body(batch) for batch in batches]).numpy()


def _cut(model: nn.Module) -> Classifier:
    head = [part for part in model.modules() if isinstance(part, nn.Linear)][-1]
    entered: list[Tensor] = []
    head.register_forward_pre_hook(lambda _, inputs: entered.append(inputs[0]))

    def features(images: Tensor) -> Tensor:
        model(images)
        return entered.pop()

    return Classifier(features, head.weight.detach().numpy(), head.bias.detach().numpy())


def _frozen(spec: str, folder: Path) -> Classifier:
    """A backbone with a head fitted to untransformed images and tuned on them."""
    import timm

    name, side = spec.split("@")
    if name.startswith("facebook/"):
        from transformers import AutoModel

        body, config = AutoModel.from_pretrained(name), {}
    else:
        sized = {"img_size": int(side)} if name.startswith("vit") else {}
        body = timm.create_model(name, pretrained=True, num_classes=0, **sized)
        config = body.pretrained_cfg
    body = body.eval().to(memory_format=torch.channels_last)
    mean = torch.tensor(config.get("mean", timm.data.IMAGENET_DEFAULT_MEAN)).view(3, 1, 1)
    deviation = torch.tensor(config.get("std", timm.data.IMAGENET_DEFAULT_STD)).view(3, 1, 1)

    def features(images: Tensor) -> Tensor:
        large = functional.interpolate(images, int(side), mode="bilinear")
        output = body((large - mean) / deviation)
        return getattr(output, "pooler_output", output)

    images, labels = _read(folder / "train", TRAINED)
    training = _features(features, images)
    spread = np.sqrt(training.var(0).mean())
    head = LogisticRegressionCV(Cs=[0.003, 0.03, 0.3], cv=2, max_iter=300, tol=1e-3)
    head.fit(training / spread, labels)
    return Classifier(features, head.coef_ / spread, head.intercept_)


@cache
def _read(folder: Path, count: int) -> tuple[Tensor, Array]:
    """`count` random images (n, 3, height, width) from 0 to 1, and their classes."""
    files = sorted(folder.glob("*/*"))
    taken = [files[index] for index in np.random.default_rng(0).permutation(len(files))[:count]]
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in taken])
    labels = np.unique([file.parent.name for file in taken], return_inverse=True)[1]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, labels


@cache
def _fashion() -> tuple[Tensor, Array]:
    """Images of the built-in sample to analyze, and then others to compute the label on."""
    parts = [(read_sample(), ANALYZED), (images_for("label"), LABELLED)]
    images, labels = [], []
    for (pixels, codes), count in parts:
        taken = np.random.default_rng(0).permutation(len(codes))[:count]
        images.append(torch.from_numpy(pixels[taken].reshape(-1, 1, 28, 28)) / 255)
        labels.append(codes[taken].astype(np.int64))
    return torch.cat(images), np.concatenate(labels)
