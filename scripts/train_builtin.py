"""Rebuild the built-in images and models from Fashion-MNIST.

    .venv/bin/python scripts/train_builtin.py [FOLDER]

FOLDER holds the data set's four IDX files. Debian's dataset-fashion-mnist puts them in the
default place. One processor type and torch version always gives the same weights.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from invwidgets.data import fashion
from invwidgets.models.builtin import WEIGHTS
from invwidgets.models.names import RECIPES
from invwidgets.validation import Array
from invwidgets.workshop.zoo.training import train

SAMPLED_PER_CLASS = 300


def sampled(labels: Array) -> Array:
    """Which of the test images, given their `labels`, are in the built-in sample."""
    firsts = [np.flatnonzero(labels == label)[:SAMPLED_PER_CLASS] for label in range(10)]
    return np.isin(np.arange(len(labels)), np.concatenate(firsts))


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the built-in images and models.")
    parser.add_argument("folder", nargs="?", type=Path, default=fashion.DEBIAN_FOLDER)
    folder = parser.parse_args().folder
    # The order of summation, and so the weights, would depend on the number of threads.
    torch.set_num_threads(1)

    test_images, test_labels = fashion.read_split(folder, "t10k")
    kept = sampled(test_labels)
    np.savez_compressed(fashion.SAMPLE_FILE, images=test_images[kept], labels=test_labels[kept])

    images, labels = map(torch.from_numpy, fashion.read_split(folder, "train"))
    for name, recipe in RECIPES.items():
        model = train(recipe, images[:, None], labels.long())
        weights = {key: value.contiguous().numpy() for key, value in model.state_dict().items()}
        np.savez_compressed(WEIGHTS / f"{name}.npz", allow_pickle=False, **weights)
        with torch.no_grad():
            predicted = model(torch.from_numpy(test_images[:, None]) / 255).argmax(1).numpy()
        print(f"{name}: accuracy {np.mean(predicted == test_labels):.3f} on the 10,000 test images")


if __name__ == "__main__":
    main()
