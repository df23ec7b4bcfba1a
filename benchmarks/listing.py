"""How long it takes to find 100,000 files and their labels, and to draw a sample of them."""

import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import seconds
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import order_of, take

FILES, CLASSES = 100_000, 100


def large_folder() -> None:
    """As class folders, as a table of paths and as one of ids, against a bare `os.walk`."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        names = [f"photos/class{at % CLASSES}/img{at}.jpg" for at in range(FILES)]
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        for table, cells in (("paths", names), ("ids", [Path(name).stem for name in names])):
            rows = (f"{cell},{at % CLASSES}\n" for at, cell in enumerate(cells))
            (root / f"{table}.csv").write_text("image,label\n" + "".join(rows))
        walk = seconds(lambda: list(os.walk(root)))
        for data in ("photos", "paths.csv", "ids.csv"):
            ours = seconds(partial(_sample, root / data))
            print(f"{data}: {ours:.2g} s, {ours / walk:.0f}× the time of os.walk", flush=True)


def _sample(data: Path) -> None:
    images = load_images(data)
    assert len(images) == FILES
    take(order_of(images, None, 0.25, 0), images.labels, 2000, 0.25)
