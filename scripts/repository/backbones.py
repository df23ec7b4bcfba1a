"""The verdict on pretrained backbones. It needs .venv-backbones.

An ImageNet model has no head for these classes, so each gets a logistic one, trained on other
images, and its label is computed from that head as for any other model.
"""

from itertools import product

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.models.libraries import load_named
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.validation import Array
from invwidgets.zoo.catalog import tested_sweep
from invwidgets.zoo.rebuild import Label
from scripts.repository.figures import SCORES, scores, show
from scripts.repository.training import images_for

NAMES = ("resnet18.a1_in1k", "resnet50.a1_in1k")
_SIDE, _TRAINED, _ANALYZED, _LABELLED, _STEPS = 64, 2000, 800, 1000, 11


def backbones() -> None:
    """Print each backbone's verdict and label, over the whole range and a third of it."""
    lines, variant, probabilities = [], [], []
    for name in NAMES:
        body = load_named(f"timm:{name}")
        body.reset_classifier(0)  # type: ignore[operator]
        body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        @torch.no_grad()
        def features(images: torch.Tensor, body: torch.nn.Module = body) -> torch.Tensor:
            large = torch.nn.functional.interpolate(images, _SIDE, mode="bilinear")
            return torch.cat(
                [body(((part - 0.45) / 0.225).expand(-1, 3, -1, -1)) for part in large.split(100)]
            )

        train_images, codes = _first(images_for("train", False), _TRAINED)
        train_features = features(train_images).numpy()
        spread = np.sqrt(train_features.var(0).mean())
        head = LogisticRegression(C=0.05, max_iter=2000).fit(train_features / spread, codes)
        test_images, truth = _first(images_for("label", False), _LABELLED)
        before = head.score(features(test_images).numpy() / spread, truth)
        for transform, thirds in product(TESTED_RANGES, (3, 1)):
            sweep = tested_sweep(transform, thirds, _STEPS)
            low, high = (
                head.score(features(sweep.fn(test_images, end)).numpy() / spread, truth)
                for end in sweep.values[[0, -1]].tolist()
            )
            computed = Label.of(np.array([low, before, high]))
            verdict = iw.analyze(
                features, read_sample(), sweep, samples=_ANALYZED, progress=False
            ).verdict
            variant.append(computed.name == "variant")
            probabilities.append(np.nan if verdict.probability is None else verdict.probability)
            lines.append([name, sweep, f"{computed.loss:.3f}", verdict.label, verdict.probability])
    show(["Backbone", "Sweep", "Loss", "Verdict", "Probability"], lines)
    show(SCORES, [scores(np.array(variant), np.array(probabilities))])


def _first(data: tuple[Array, Array], count: int) -> tuple[torch.Tensor, Array]:
    return torch.from_numpy(data[0][:count, None]) / 255, data[1][:count]
