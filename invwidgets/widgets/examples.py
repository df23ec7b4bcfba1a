"""The images behind a cell, flipped predictions first."""

import base64
import io
from typing import Any

import numpy as np
import torch
from PIL import Image

from invwidgets.analysis.findings import Findings
from invwidgets.checks import Array
from invwidgets.transforms.apply import transformed
from invwidgets.transforms.sweep import Sweep

_THUMBNAIL = 64


def examples(
    findings: Findings,
    images: Array,
    sweep: Sweep,
    cell: tuple[int, int],
    label: int | None,
    count: int,
) -> dict[str, Any] | None:
    """Up to `count` images at both values of `cell`; None while those are not computed."""
    if not findings.done[list(cell)].all():
        return None
    predictions = findings.predictions
    chosen = predictions.chosen[list(cell)]
    pool = np.flatnonzero(predictions.truth == (predictions.truth if label is None else label))
    flipped = chosen[0] != chosen[1]
    shown = pool[np.argsort(~flipped[pool], kind="stable")][:count]
    originals = images[predictions.images[shown]]
    pictures = [
        transformed(originals, sweep, sweep.values[index].item(), torch.device("cpu"))
        for index in (cell if len(shown) else ())
    ]
    items = [
        {
            "index": int(predictions.images[image]),
            "truth": predictions.names[predictions.truth[image]],
            "flipped": bool(flipped[image]),
            "predicted": [predictions.names[code] for code in chosen[:, image]],
            "pictures": [_data_url(batch[position]) for batch in pictures],
        }
        for position, image in enumerate(shown)
    ]
    return {"flips": int(flipped[pool].sum()), "total": len(pool), "items": items}


def _data_url(image: torch.Tensor) -> str:
    pixels = (image.nan_to_num().clamp(0, 1) * 255).round().byte().numpy()
    picture = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    buffer = io.BytesIO()
    picture.save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
