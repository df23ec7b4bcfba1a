"""The cards of `explore()` without arguments, which ship so that they show before torch is loaded.

They stand in only until the analysis itself is finished, and never reach a result. Their key
covers the request and the files that it reads, and a test holds them against a fresh run.
`python -m scripts.first_picture` renews them.
"""

import gzip
import hashlib
import json
from pathlib import Path
from typing import Any

from invwidgets.data import fashion
from invwidgets.metrics import calibration, reference
from invwidgets.views.scene import ViewOptions
from invwidgets.widgets.explorer.workspace import Request

FILE = Path(__file__).parent / "first_picture.json.gz"
_WEIGHTS = Path(__file__).parents[2] / "models" / "weights"  # `models.builtin` imports torch.


def key_of(requests: list[Request], view: ViewOptions) -> str:
    """Stands for the traits, and for the weights, images and calibration."""
    files = [
        *sorted(_WEIGHTS.glob(f"{requests[0].model}.*")),
        *(fashion.SAMPLE_FILE, calibration.FILE, reference.FILE),
    ]
    digest = hashlib.sha256(repr((requests, view)).encode())
    for file in files:
        # A checkout on Windows may have other line endings.
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def first_picture(requests: list[Request], view: ViewOptions) -> dict[str, Any] | None:
    """The traits of a `CardGrid` for the built-in `requests`; None unless those were shipped."""
    shipped = json.loads(gzip.decompress(FILE.read_bytes()))
    return shipped["traits"] if shipped["key"] == key_of(requests, view) else None
