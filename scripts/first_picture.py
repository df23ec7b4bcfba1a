"""Renews the explorer's first picture: `python -m scripts.first_picture`."""

import gzip
import json
from typing import Any

from invwidgets.widgets.explore import explore
from invwidgets.widgets.explorer import first_picture
from invwidgets.widgets.explorer.widget import Explorer


def fresh() -> dict[str, Any]:
    """What the file should hold, from a run that takes nothing from a cache."""
    explorer = explore(background=False, cache=False, device="cpu")
    assert isinstance(explorer, Explorer)
    try:
        explorer.wait()
        grid = explorer._grids[0]
        key = first_picture.key_of(explorer._requests(), explorer._view_options())
        return {"key": key, "traits": {"cards": grid.cards, "preview": grid.preview}}
    finally:
        explorer.close()


if __name__ == "__main__":
    first_picture.FILE.write_bytes(gzip.compress(json.dumps(fresh()).encode(), mtime=0))
