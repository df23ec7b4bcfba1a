"""Numbers and images as JSON, which survives in a saved notebook where binary buffers may not."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from invwidgets.validation import Array


def pack(array: Array, dtype: str = "float32") -> dict[str, Any]:
    """An array as text."""
    data = array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"dtype": dtype, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def json_number(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def data_url(pixels: Array, exact: bool = False) -> str:
    """A uint8 (1 or 3, height, width) image. Color goes as JPEG, unless it must be `exact`."""
    buffer, kind = io.BytesIO(), "png" if exact or len(pixels) == 1 else "jpeg"
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    picture.save(buffer, kind, compress_level=3, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
