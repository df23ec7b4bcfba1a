"""Writes the front end's color tables from matplotlib's: `python -m scripts.palettes`.

A test fails while the file is stale.
"""

import json

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap

from invwidgets.views import scales
from invwidgets.views.assets import PALETTES_FILE

_SCALES = (scales.divergence_scale("response", []), scales.CKA, scales.TRANSFER, scales.WEIGHTS)
COLOR_MAPS = (*(scale.colors for scale in _SCALES), scales.POINTS)
# Blue through the dark theme's gray to orange, and bright early, so that small weights show.
WEIGHTS_ON_DARK = ("#c9e6ff", "#56a4e8", "#2a63a0", "#1c1c1c", "#a8492a", "#f08a4b", "#ffdcb8")


def color_tables() -> dict[str, str]:
    """Each color map as 256 RGB triples, in hexadecimal."""
    tables = {name: _as_hex(matplotlib.colormaps[name]) for name in COLOR_MAPS}
    on_dark = LinearSegmentedColormap.from_list("", WEIGHTS_ON_DARK)
    return tables | {"dark diverging": _as_hex(on_dark)}


def _as_hex(colors: Colormap) -> str:
    return colors(np.linspace(0, 1, 256), bytes=True)[:, :3].tobytes().hex()


if __name__ == "__main__":
    PALETTES_FILE.write_text(json.dumps(color_tables(), indent=1) + "\n", "utf-8")
