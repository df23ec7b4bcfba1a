import numpy as np
from PIL import Image

from tests.helpers import coarse_pixels, quietly


def analyzed(*arguments, **options):
    """`quietly` with few values of λ, since these tests are about what reaches the analysis."""
    return quietly(*arguments, lambdas=2, **options)


class Spy:
    """A model that keeps the images that it is given."""

    def __init__(self):
        self.seen = []

    def __call__(self, images):
        self.seen += list(images.numpy().copy())
        return coarse_pixels(images)


def notes_of(*arguments, **options):
    """All notes of an analysis, as one text."""
    return " ".join(analyzed(*arguments, cache=False, **options).notes)


def write_files(root, names):
    """A distinct gray picture under each of `names`."""
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (8, 8), "u1")).save(
            root / name
        )
    return root
