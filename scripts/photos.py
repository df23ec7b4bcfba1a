"""Folders of real photos for tests, benchmarks and screenshots, with no download.

They are seeded crops of four public-domain or CC0 photos that come with scikit-image.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

SCENES = {
    "astronaut": data.astronaut,
    "cat": data.chelsea,
    "coffee": data.coffee,
    "rocket": data.rocket,
}


def write_photos(root: Path, count: int, long_side: int = 400, grain: int = 0) -> Path:
    """`count` JPEG files in four class folders, upright and wide by turns."""
    random = np.random.default_rng(0)
    scenes = [(name, Image.fromarray(read())) for name, read in SCENES.items()]
    for index in range(count):
        name, scene = scenes[index % len(scenes)]
        size = [long_side, long_side * 3 // 4][:: 1 if index // len(scenes) % 2 else -1]
        width, height = np.multiply(size, random.uniform(0.15, 0.7) * min(scene.size) / long_side)
        left, top = random.uniform(0, [scene.width - width, scene.height - height])
        photo = scene.resize((size[0], size[1]), box=(left, top, left + width, top + height))
        if grain:  # A sensor's noise is what makes a phone's files large.
            noise = random.integers(0, grain, (size[1], size[0], 1), np.uint8)
            photo = Image.fromarray(np.minimum(np.asarray(photo), 255 - grain) + noise)
        (root / name).mkdir(parents=True, exist_ok=True)
        photo.save(root / name / f"IMG_{index:04}.JPG", quality=92)
    return root
