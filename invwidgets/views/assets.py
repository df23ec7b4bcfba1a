"""What every front end needs: the bundles built from frontend/, and the color tables."""

import json
from functools import cache
from pathlib import Path

# `python -m scripts.palettes` writes it, so that a widget can open before matplotlib is imported.
PALETTES_FILE = Path(__file__).parent / "static" / "palettes.json"


def bundle(name: str) -> str:
    """The text of a file that `npm run build` wrote."""
    return (Path(__file__).parent / "static" / name).read_text("utf-8")


@cache
def palettes() -> dict[str, str]:
    """Each color map as 256 RGB triples, in hexadecimal."""
    return json.loads(PALETTES_FILE.read_text("utf-8"))
