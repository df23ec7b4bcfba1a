"""Fashion-MNIST (Zalando Research, MIT license): the built-in sample, and the full files."""

import gzip
from pathlib import Path

import numpy as np

from invwidgets.checks import Array

SAMPLE_FILE = Path(__file__).parent / "fashion_mnist.npz"

CLASS_NAMES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def read_sample() -> tuple[Array, Array]:
    """The 3,000 test images that ship with the package, (n, 28, 28) uint8, and their labels."""
    with np.load(SAMPLE_FILE) as stored:
        return stored["images"], stored["labels"]


def read_split(folder: Path, split: str) -> tuple[Array, Array]:
    """The images and labels of "train" or "t10k", from the data set's own IDX files."""

    def payload(name: str, header: int) -> Array:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header).copy()

    return payload("images-idx3", 16).reshape(-1, 28, 28), payload("labels-idx1", 8)
