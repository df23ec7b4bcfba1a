"""The anywidget of the gallery's tiles and scatter plot. See frontend/src/wall/."""

import base64
import io
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import anywidget
import numpy as np
import traitlets
from PIL import Image

from invwidgets.surveys.records import QuantizedArray, Record
from invwidgets.validation import Array
from invwidgets.views.assets import bundle, palettes
from invwidgets.views.scales import Scale

# All tiles together have at most this many pixels, so that one message carries them.
_PIXELS, _SIDES = 700_000, (7, 31)


class ModelGrid(anywidget.AnyWidget):
    """A click on a tile or a point calls `on_pick` with the model's number."""

    _esm = bundle("wall.js")
    _css = bundle("views.css")

    models = traitlets.Dict().tag(sync=True)  # names and verdicts
    tiles = traitlets.Dict().tag(sync=True)
    view = traitlets.Dict().tag(sync=True)  # order, captions and points
    selected = traitlets.Int(-1).tag(sync=True)

    def __init__(
        self, names: list[str], verdicts: list[str], on_pick: Callable[[int], None]
    ) -> None:
        super().__init__(models={"names": names, "verdicts": verdicts})
        self.on_msg(lambda _, content, __: on_pick(content["model"]))

    def __repr__(self) -> str:
        return "<invwidgets views: the gallery's tiles>"


def thumbnails(records: list[Record], kind: str) -> Array:
    """Every model's matrix at one size, (models, side, side), with row 0 at the top."""
    side = int(np.clip(math.sqrt(_PIXELS / len(records)), *_SIDES))
    tiles = np.full((len(records), side, side), np.nan)
    for tile, record in zip(tiles, records, strict=True):
        if record.summary:
            matrix = record.summary.matrices[kind].values
            steps = ((np.arange(side) + 0.5) * len(matrix) / side).astype(int)
            tile[:] = matrix[steps[::-1, None], steps]
    return tiles


def mosaic(tiles: Array, columns: int, gap: int = 0) -> Array:
    """`tiles` in rows of `columns`, filled up and parted with NaN."""
    padding = ((0, -len(tiles) % columns), (0, gap), (0, gap))
    padded = np.pad(tiles, padding, constant_values=np.nan)
    side = padded.shape[1]
    return padded.reshape(-1, columns, side, side).swapaxes(1, 2).reshape(-1, columns * side)


def sprite(tiles: Array, scale: Scale, quantity: str) -> dict[str, Any]:
    """The wall's `tiles` trait: one picture, in which undefined cells are clear."""
    columns, colors = math.ceil(math.sqrt(len(tiles))), palettes()[scale.colors]
    steps = QuantizedArray.of(mosaic(tiles, columns), (scale.low, scale.high)).steps
    picture, buffer = Image.fromarray(steps), io.BytesIO()
    picture.putpalette(bytes.fromhex(colors))
    picture.save(buffer, "png", transparency=255, compress_level=3)
    known = tiles[np.isfinite(tiles)]
    return {
        "png": base64.b64encode(buffer.getvalue()).decode(),
        "grid": [columns, -(-len(tiles) // columns)],
        "scale": asdict(scale),
        "colors": colors,
        "extremes": [float(known.min()), float(known.max())] if len(known) else [],
        "quantity": quantity,
    }
