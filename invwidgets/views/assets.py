"""What every front end needs: the bundles built from frontend/, and the color tables."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap

from invwidgets.views.scales import COLOR_MAPS, WEIGHTS_ON_DARK


def bundle(name: str) -> str:
    """The text of a file that `npm run build` wrote."""
    return (Path(__file__).parent / "static" / name).read_text("utf-8")


@cache
def palettes() -> dict[str, str]:
    """Each color map as 256 RGB triples, in hexadecimal."""
    tables = {name: _as_hex(matplotlib.colormaps[name]) for name in COLOR_MAPS}
    on_dark = LinearSegmentedColormap.from_list("", WEIGHTS_ON_DARK)
    return tables | {"dark diverging": _as_hex(on_dark)}


def _as_hex(colors: Colormap) -> str:
    return colors(np.linspace(0, 1, 256), bytes=True)[:, :3].tobytes().hex()
