"""Draws objects and detections on a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from invwidgets.tasks.base import ExamplePicture
from invwidgets.validation import Array

# In the order of drawing. They stay apart for the usual kinds of color blindness.
COLORS = {
    "not scored": "#bbbbbb",
    "object": "#56b4e9",
    "never found": "#56b4e9",
    "found": "#00c48c",
    "false alarm": "#ffd21f",
    "lost": "#ff2d6f",
}
_DASHED = ("never found", "lost")  # They mark where a detection should have been.
_SIDE_FOR_NAMES = 300


def drawn(
    picture: Array, marks: Sequence[tuple[str, Array, str]], caption: str, side: int
) -> ExamplePicture:
    """A `picture` (1 or 3, height, width), whose longer side becomes `side` pixels.

    Each of the `marks` has a key of `COLORS`, a box in shares of the sides, and a name.
    """
    image = Image.fromarray(np.broadcast_to(picture, (3, *picture.shape[1:])).transpose(1, 2, 0))
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image, width = image.resize(size, Image.Resampling.NEAREST), max(2, round(side / 130))
    pen, order = ImageDraw.Draw(image), list(COLORS)
    for kind, shares, name in sorted(marks, key=lambda mark: order.index(mark[0])):
        (left, right), (top, bottom) = (
            sorted(shares[at::2].clip(0, 1) * (size[at] - 1)) for at in (0, 1)
        )
        if kind in _DASHED:
            corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
            for start, end in zip(corners, np.roll(corners, 1, 0), strict=True):
                dashes = max(1, round(np.abs(end - start).sum() / (5 * width)))
                points = np.linspace(start, end, 3 * dashes)
                for first, last in zip(points[::3], points[2::3], strict=True):
                    pen.line([*first, *last], COLORS[kind], width + (kind == "lost"))
        else:
            pen.rectangle((left, top, right, bottom), None, COLORS[kind], width)
        if side >= _SIDE_FOR_NAMES and name:
            font = ImageFont.load_default(side // 30)
            place = min(left, size[0] - pen.textlength(name, font)), max(0, top - side // 25)
            pen.rectangle(pen.textbbox(place, name, font), COLORS[kind])
            pen.text(place, name, "black", font)
    legend = tuple((kind, COLORS[kind]) for kind in order if any(m[0] == kind for m in marks))
    return ExamplePicture(np.asarray(image).transpose(2, 0, 1), caption, legend=legend)
