"""The models and data behind tests/samples/release-a1b28c0.

The samples hold hashes of these images, files and functions, so none of them may change.
"""

import platform
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn

import invwidgets as iw
from tests.release import cases
from tests.release.cases import QUIET

SAMPLES = Path(__file__).parents[1] / "samples" / "release-a1b28c0"
COUNT, SAMPLED = 240, 160
TURN, MILD = iw.rotation(-24, 24, 3), iw.gamma(0.98, 1.02, 3)


def versions():
    """What release a1b28c0 hashes along with a target or a function."""
    found = {"numpy": np.__version__, "torch": str(torch.__version__)}
    return found | {"python": platform.python_version()}


def integers(seed, high, *shape):
    """NumPy promises this generator's numbers for all its releases."""
    return np.random.RandomState(seed).randint(0, high, shape, np.int64)


def patterns(count):
    return integers(0, 100, count, 4, 4).repeat(4, 1).repeat(4, 2)


def noisy_patterns(count=4):
    """Gray images (COUNT, 16, 16) of `count` classes, and their labels, which are sorted."""
    labels = np.arange(COUNT) * count // COUNT
    return (patterns(count)[labels] + integers(1, 156, COUNT, 16, 16)).astype(np.uint8), labels


def discs():
    """Bright discs on a noisy ground, and their masks."""
    (rows, columns), (y, x) = np.mgrid[:16, :16], 4 + integers(2, 8, 2, COUNT, 1, 1)
    masks = ((rows - y) ** 2 + (columns - x) ** 2 < 20).astype(np.uint8)
    return (90 * masks + 30 + integers(3, 100, COUNT, 16, 16)).astype(np.uint8), masks


def linear(weights):
    """A linear layer that ignores its input's mean."""
    layer = nn.Linear(weights.shape[1], len(weights), bias=False)
    layer.weight.data = torch.tensor(weights - weights.mean(1, keepdims=True)).float() / 100
    return layer


def classifier():
    weights = patterns(4)[:, ::2, ::2].reshape(4, 64)
    return nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), linear(weights))


def embedder():
    return nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), linear(integers(4, 100, 24, 64)))


def segmenter():
    scores = nn.Conv2d(1, 2, 1)
    scores.weight.data = torch.tensor([-1.0, 1.0]).reshape(2, 1, 1, 1)
    scores.bias.data = torch.tensor([0.5, -0.5])
    return nn.Sequential(nn.AvgPool2d(3, stride=1, padding=1), scores)


def weighted_hits(outputs, reference_outputs, targets):
    labels = torch.stack([target["label"] for target in targets])
    weights = torch.stack([target["weight"] for target in targets])
    return (outputs.argmax(1) == labels) * weights


def roll(images, value):
    return images.roll(int(value), -1)


def write_pngs(folder, images, subfolders=None):
    """Write gray PNG files without compression, so that their bytes are the same everywhere."""
    for index, pixels in enumerate(images):
        rows = np.pad(pixels, [(0, 0), (1, 0)]).tobytes()
        stream = b"\x78\x01\x01" + struct.pack("<Hh", len(rows), ~len(rows)) + rows
        header = b"IHDR" + struct.pack(">IIB4x", *pixels.shape[::-1], 8)
        content = b"\x89PNG\r\n\x1a\n"
        for chunk in (header, b"IDAT" + stream + zlib.adler32(rows).to_bytes(4), b"IEND"):
            content += (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        path = folder / (subfolders[index] if subfolders else "") / f"{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder


def as_arrays(images, targets, folder):
    return images, targets


def as_folder(images, labels, folder):
    return write_pngs(folder, images, ["abcd"[label] for label in labels])


def as_two_folders(images, masks, folder):
    return write_pngs(folder / "images", images), write_pngs(folder / "masks", masks)


def as_dicts(images, labels, folder):
    weights = torch.tensor([1, 0.75, 0.5]).repeat(COUNT // 3)
    pairs = zip(torch.tensor(labels), weights, strict=True)
    return images, [{"label": label, "weight": weight} for label, weight in pairs]


@dataclass(frozen=True)
class Case:
    model: Callable
    arrays: Callable  # gives the images and their targets
    form: Callable = as_arrays  # turns those into the argument `data`, in an empty folder
    options: dict = field(default_factory=dict)
    sweeps: tuple = (TURN, MILD)

    def run(self, function, sweep, folder, arrays=None, **options):
        data = self.form(*(arrays or self.arrays()), folder)
        options |= {"samples": SAMPLED, "max_drop": 0.1} | self.options | QUIET
        return function(self.model(), data, sweep, **options)


SEGMENTATION = {"options": {"task": "segmentation"}, "sweeps": (iw.brightness(0.7, 1.3, 3), TURN)}
CASES = {
    "classifier-arrays": Case(classifier, noisy_patterns),
    "classifier-folder": Case(classifier, noisy_patterns, as_folder),
    "embedding": Case(embedder, noisy_patterns, options={"task": "embedding"}),
    "verification": Case(embedder, lambda: noisy_patterns(120), options={"task": "verification"}),
    "segmenter-arrays": Case(segmenter, discs, **SEGMENTATION),
    "segmenter-folders": Case(segmenter, discs, as_two_folders, **SEGMENTATION),
    "own-score": Case(classifier, noisy_patterns, as_dicts, {"score": weighted_hits}),
    "own-sweep": Case(
        classifier, noisy_patterns, sweeps=(iw.Sweep(roll, [0, 1, 3], "roll", identity=0), MILD)
    ),
}


def check_numbers(check):
    arrays = {name: getattr(check, name) for name in ("scores", "drop", "interval")}
    return {
        "label": check.label,
        "indices": check.indices.tolist(),
        "arrays": {name: value.astype(float).round(7).tolist() for name, value in arrays.items()},
    }


def result_numbers(result):
    found, diagnosis = cases.numbers(result), result.diagnosis
    found["arrays"]["drop"] = result.check().drop.tolist()
    found["arrays"]["diagnosis"] = [diagnosis.lost, diagnosis.new_head, *diagnosis.interval]
    found["words"] = [result.verdict.label, result.verdict.method, result.check(0.05).label]
    found["words"] += [diagnosis.advice, *map(str, result.classes)]
    return found


def survey_numbers(survey, kind, model):
    """What a survey's table lacks of one model."""
    whole = survey.result(model)
    if kind == "audits":
        return [whole[sweep.name].drop.tolist() for sweep in (TURN, MILD)]
    kinds = ("response", "cosine", "cka", "transfer")
    return [whole.matrix().tolist(), *(survey.matrix(model, each).tolist() for each in kinds)]


def pixels(images):
    return torch.from_numpy(images[:8, None]) / 255


def large_patterns():
    """The patterns at the size of the built-in models."""
    images, labels = noisy_patterns()
    return np.pad(images, [(0, 0), (6, 6), (6, 6)]), labels
