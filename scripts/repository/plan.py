"""Draws the recipes. The mix was set on a pilot with another seed, before any model here ran."""

import csv
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np

from invwidgets.models.families import FAMILIES
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.workshop.zoo.catalog import ZooEntry

FAULTS = ("little data", "noisy labels", "thinned class", "gap", "one-sided")
FAULTY_SHARE, UNAUGMENTED_SHARE = 0.4, 0.1

# The range of augmentation, as a multiple of the tested range.
REACH = {"rotation": (0.2, 1.8), "brightness": (0.1, 1.2), "scaling": (0.4, 1.9)}


def draw(seed: int, count: int) -> list[ZooEntry]:
    """`count` recipes for each transform. Every fourth of each family is kept for the end."""
    rng = np.random.default_rng(seed)
    return [_one(rng, transform, number) for number in range(count) for transform in TESTED_RANGES]


def _one(rng: np.random.Generator, transform: str, number: int) -> ZooEntry:
    middle, tested = TESTED_RANGES[transform]
    fault = str(rng.choice(FAULTS)) if rng.random() < FAULTY_SHARE else "none"
    augmented = fault in ("gap", "one-sided") or rng.random() > UNAUGMENTED_SHARE
    reach = tested * rng.uniform(*REACH[transform]) * augmented
    low, high = middle - reach, middle + reach
    if transform != "rotation":
        low = max(low, 0.02)
    if fault == "one-sided":
        low, high = (middle, high) if rng.random() < 0.5 else (low, middle)
    gap = np.full(2, middle)
    if fault == "gap":
        gap = low + (high - low) * (rng.uniform(0.05, 0.35) + np.array([0, rng.uniform(0.3, 0.6)]))
    little = fault == "little data"
    return ZooEntry(
        name=f"{transform}-{number:03}",
        transform=transform,
        split="final" if number // len(FAMILIES) % 4 == 3 else "development",
        family=list(FAMILIES)[number % len(FAMILIES)],
        width=int(rng.choice([8, 12, 16, 24])),
        features=int(rng.choice([32, 64, 96, 128])),
        learning_rate=float(f"{10 ** rng.uniform(-2.8, -1.7):.2g}"),
        batch_size=int(rng.choice([64, 128, 256])),
        epochs=int(rng.choice([4, 8, 12] if little else [1, 2, 3])),
        images=int(rng.choice([200, 500, 1500] if little else [15_000, 20_000, 25_000])),
        low=round(low, 2),
        high=round(high, 2),
        fault=fault,
        label_noise=float(rng.choice([0.2, 0.4, 0.6, 0.95])) if fault == "noisy labels" else 0.0,
        thinned=int(rng.integers(10)) if fault == "thinned class" else -1,
        gap_low=round(float(gap[0]), 2),
        gap_high=round(float(gap[1]), 2),
        seed=int(rng.integers(2**31)),
    )


def write_entries(path: Path, rows: list[ZooEntry]) -> None:
    """Write a file like recipes.csv."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([[field.name for field in fields(ZooEntry)], *map(astuple, rows)])
