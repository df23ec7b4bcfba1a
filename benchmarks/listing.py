"""How long it takes to find 100,000 files and their labels, and to decode a large photo."""

import io
import os
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.timing import race, report, seconds
from invwidgets.data.decoding import reduce_decoding
from invwidgets.data.loading import load_data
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


def large_photo() -> None:
    """A JPEG of 12 megapixels for a model of 224 pixels, against decoding all of it."""
    file = io.BytesIO()
    Image.fromarray(load_sample_image("china.jpg")).resize((4000, 3000)).save(
        file, "jpeg", quality=90
    )

    def decode(is_reduced: bool) -> None:
        picture = Image.open(io.BytesIO(file.getvalue()))
        if is_reduced:
            reduce_decoding(picture, 224)
        picture.resize((299, 224), Image.Resampling.BICUBIC)

    ours, theirs = race(partial(decode, True), partial(decode, False), laps=5)
    report("A JPEG of 12 megapixels", ours, "decoding it whole", theirs)


def _sample(data: Path) -> None:
    images = load_data(data)
    assert len(images) == FILES
    take(order_of(images, 0, 0.25), images.labels, 2000, 0.25)
