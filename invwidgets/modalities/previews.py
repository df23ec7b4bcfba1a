"""A picture or a text as a data URL, which cards and saved files hold."""

import base64
import io

import numpy as np
from PIL import Image

from invwidgets.validation import Array

_TEXT = "data:text/plain;charset=utf-8;base64,"


def data_url(pixels: Array | str, exact: bool = False) -> str:
    """A uint8 (1 or 3, height, width) image, or a text. Color goes as JPEG unless `exact`."""
    if isinstance(pixels, str):
        return _TEXT + base64.b64encode(pixels.encode(errors="replace")).decode()
    buffer, kind = io.BytesIO(), "png" if exact or len(pixels) == 1 else "jpeg"
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    picture.save(buffer, kind, compress_level=3, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def pixels_of(url: str) -> Array:
    """The image in a `data_url`, as uint8 (height, width, 3)."""
    content = base64.b64decode(url.partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def text_of(url: str) -> str | None:
    """The text in a `data_url`; None if it holds an image."""
    return base64.b64decode(url.removeprefix(_TEXT)).decode() if url.startswith(_TEXT) else None
