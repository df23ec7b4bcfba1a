"""Fashion-MNIST (Zalando Research, MIT license): the built-in sample, and the full files."""

import gzip
import hashlib
import zlib
from pathlib import Path

import numpy as np

from invwidgets.validation import Array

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

# SHA-256 of each file once it is unpacked, since Debian packs the same content anew.
FILES = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_sample() -> tuple[Array, Array]:
    """The 3,000 test images that ship with the package, (n, 28, 28) uint8, and their labels."""
    with np.load(SAMPLE_FILE) as stored:
        return stored["images"], stored["labels"]


def split_files(split: str) -> list[str]:
    """The names of the images' and the labels' file of "train" or "t10k"."""
    return [name for name in FILES if name.startswith(split)]


def read_split(folder: Path, split: str) -> tuple[Array, Array]:
    """The images and labels of "train" or "t10k", from the data set's own IDX files."""

    def read_array(name: str, header: int) -> Array:
        paths = [path for path in (folder / f"{name}.gz", folder / name) if path.is_file()]
        if not paths:
            raise FileNotFoundError(
                f"{folder} has no {name}.gz. Name a folder that holds Fashion-MNIST's files."
            )
        return np.frombuffer(checked_content(paths[0], name), np.uint8, offset=header).copy()

    images, labels = split_files(split)
    return read_array(images, 16).reshape(-1, 28, 28), read_array(labels, 8)


def checked_content(path: Path, name: str) -> bytes:
    """The unpacked content of `path`, if it is that of Fashion-MNIST's file `name`."""
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    except (OSError, EOFError, zlib.error):
        content = b""
    if hashlib.sha256(content).hexdigest() != FILES[name]:
        raise ValueError(
            f"{path} does not have the checksum of Fashion-MNIST's {name}. It is damaged, or "
            "from another data set. Fetch it again."
        )
    return content
