"""The anywidget of the gallery's tiles and scatter plot. See frontend/src/gallery/."""

import base64
import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import anywidget
import numpy as np
import traitlets
from PIL import Image

from invwidgets.surveys.records import QuantizedArray, Record
from invwidgets.validation import Array
from invwidgets.views.assets import bundle, palettes
from invwidgets.views.packing import Floats
from invwidgets.views.scales import Scale

# All tiles together have at most this many pixels, so that one message carries them.
_PIXELS, _SIDES = 700_000, (7, 31)
_TILE_LETTERS = 14


@dataclass(frozen=True, kw_only=True)
class Sprite:
    """All tiles as one picture, in which undefined cells are clear."""

    png: str  # in base 64
    grid: tuple[int, int]  # how many tiles across, and down
    scale: Scale
    palette: str
    extremes: list[float]  # the least and the greatest value, if any is defined
    quantity: str


@dataclass(frozen=True, kw_only=True)
class ScatterAxis:
    """One axis of the scatter plot."""

    label: str
    positions: Floats  # from 0 to 1, for each model that is shown
    ticks: list[tuple[float, str]]
    texts: list[str]  # the value of every model


@dataclass(frozen=True, kw_only=True)
class ModelListing:
    """The models that pass the filters, and where they go."""

    order: list[int]
    sort: str  # the title of the column that they are sorted by
    captions: list[str]  # for every model
    axes: tuple[ScatterAxis, ScatterAxis]


class ModelGridTraits(TypedDict):
    """What the browser is sent."""

    names: list[str]
    short_names: list[str]
    verdicts: list[str]
    sprite: Sprite
    listing: ModelListing
    selected: int  # −1 for none


class ModelMessage(TypedDict):
    """A click on a tile or a point."""

    model: int


class ModelGrid(anywidget.AnyWidget):
    """Tiles and a scatter plot. A click on a model calls `on_pick` with its number."""

    _esm = bundle("model_grid.js")
    _css = bundle("card_grid.css")

    names = traitlets.List(traitlets.Unicode()).tag(sync=True)
    short_names = traitlets.List(traitlets.Unicode()).tag(sync=True)
    verdicts = traitlets.List(traitlets.Unicode()).tag(sync=True)
    sprite = traitlets.Dict().tag(sync=True)
    listing = traitlets.Dict().tag(sync=True)
    selected = traitlets.Int(-1).tag(sync=True)

    def __init__(
        self, names: list[str], verdicts: list[str], on_pick: Callable[[int], None]
    ) -> None:
        super().__init__(names=names, short_names=short_names(names), verdicts=verdicts)

        def receive(_: object, message: ModelMessage, __: object) -> None:
            on_pick(message["model"])

        self.on_msg(receive)

    def __repr__(self) -> str:
        return "<invwidgets views: the gallery's tiles>"


def short_names(names: list[str]) -> list[str]:
    """For a tile: if `names` are long, the fewest of their parts that tell them apart."""
    if len(names) < 2 or max(map(len, names)) <= _TILE_LETTERS:
        return names
    parts = [re.split(r"[-/ ,]+|\.(?=[A-Za-z]\w*$)", name) for name in names]
    shared = set.intersection(*map(set, parts))
    own = [[part for part in each if part not in shared] or each for each in parts]
    for count in range(1, max(map(len, own)) + 1):
        if len({*(short := ["-".join(each[:count]) for each in own])}) == len(names):
            return short
    return names


def matrix_tiles(records: list[Record], kind: str) -> Array:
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


def sprite(tiles: Array, scale: Scale, quantity: str) -> Sprite:
    """`tiles` (models, side, side) as one picture, colored by `scale`."""
    columns, palette = math.ceil(math.sqrt(len(tiles))), palettes()[scale.colors]
    steps = QuantizedArray.of(mosaic(tiles, columns), (scale.low, scale.high)).steps
    picture, buffer = Image.fromarray(steps), io.BytesIO()
    picture.putpalette(bytes.fromhex(palette))
    picture.save(buffer, "png", transparency=255, compress_level=3)
    known = tiles[np.isfinite(tiles)]
    return Sprite(
        png=base64.b64encode(buffer.getvalue()).decode(),
        grid=(columns, -(-len(tiles) // columns)),
        scale=scale,
        palette=palette,
        extremes=[float(known.min()), float(known.max())] if len(known) else [],
        quantity=quantity,
    )
