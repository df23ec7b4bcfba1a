"""A detector's check. DETR's needs transformers, and a COCO file in BENCHMARK_COCO."""

import os
from functools import partial
from typing import Any

import numpy as np
import torch

import invwidgets as iw
from benchmarks.timing import seconds, where_time_goes
from invwidgets.data.images import ImageSet
from invwidgets.modalities.images import ImageModality


def overhead() -> None:
    """DETR under blur, until the answer is settled: its passes, and where the time goes."""
    if not (file := os.environ.get("BENCHMARK_COCO")):
        print("DETR is left out. Name a COCO file beside its photos in BENCHMARK_COCO.")
        return
    from transformers import DetrForObjectDetection

    model, checks = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), []
    parts = {
        "decoding": (ImageSet, "read"),
        "transforms": (ImageModality, "model_inputs"),
        "forward passes": (type(model), "forward"),
    }
    run = partial(iw.check, model, file, iw.blur(0, 8, 5), progress=False)
    total, shares = where_time_goes(lambda: checks.append(run()), parts)
    print(f"DETR under blur: {checks[0].passes} passes in {total:.3g} s, of which {shares}")
    print(checks[0].reason, flush=True)


def growth() -> None:
    """A model that takes no time, with 300 and with 3,000 objects in each of 40 images."""
    few, many = (min(seconds(partial(_scored, count)) for _ in range(2)) for count in (300, 3000))
    print(f"Ten times the boxes: {many / few:.1f}× the time ({few:.3g} s to {many:.3g} s)")


def _scored(count: int) -> None:
    random, side = np.random.default_rng(0), 40 / np.sqrt(count)
    starts = random.uniform(0, 64 - side, (count, 2))
    target = {"boxes": np.hstack([starts, starts + side]), "labels": random.integers(5, size=count)}

    def model(images: torch.Tensor) -> list[dict[str, Any]]:
        return [target | {"scores": np.linspace(1, 0.5, count)}] * len(images)

    data = random.random((40, 3, 64, 64)), [target] * 40
    iw.check(
        model, data, iw.rotation(-4, 4, 5), stop_early=False, progress=False, preprocess="none"
    )
