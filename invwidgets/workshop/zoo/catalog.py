"""The zoo's recipes: which models there are, and how each is trained and tested."""

import csv
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from invwidgets.models.names import Recipe
from invwidgets.surveys.records import Record, read_records
from invwidgets.surveys.survey import SHIPPED_FILE
from invwidgets.transforms.builtin import SWEEPS, TESTED_RANGES
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import suggest

RECIPES_FILE = Path(__file__).parent / "recipes.csv"


def tested_sweep(transform: str, thirds: int = 3, steps: int = 31) -> Sweep:  # noqa: PT028
    """The tested range of `transform`, or some `thirds` of it."""
    middle, reach = TESTED_RANGES[transform]
    return SWEEPS[transform](middle - reach * thirds / 3, middle + reach * thirds / 3, steps)


@dataclass(frozen=True)
class ZooEntry:
    """One model of the zoo: a row of recipes.csv."""

    name: str
    transform: str
    split: str  # "development" or "final"
    family: str
    width: int
    features: int
    learning_rate: float
    batch_size: int
    epochs: int
    images: int
    low: float  # the range of augmentation
    high: float
    fault: str
    label_noise: float
    thinned: int  # a class, or -1
    gap_low: float  # equal to gap_high if there is no gap
    gap_high: float
    seed: int

    @property
    def recipe(self) -> Recipe:
        """How this model is trained, in the form that `train` takes."""
        shared = {field.name for field in fields(Recipe)} & set(vars(self))
        options: dict[str, Any] = {name: getattr(self, name) for name in shared}
        options |= {
            self.transform: (self.low, self.high),
            "thinned": self.thinned if self.thinned >= 0 else None,
            "gap": (self.gap_low, self.gap_high),
        }
        return Recipe(self.name, **options)


@cache
def zoo_entries() -> dict[str, ZooEntry]:
    """The models of recipes.csv, by name."""
    kinds: dict[str, Any] = {field.name: field.type for field in fields(ZooEntry)}
    with RECIPES_FILE.open(newline="", encoding="utf-8") as file:
        rows = [
            {key: kinds[key](text) for key, text in row.items()} for row in csv.DictReader(file)
        ]
    return {row["name"]: ZooEntry(**row) for row in rows}


def zoo_entry(name: object) -> ZooEntry:
    """The zoo's entry for the model called `name`."""
    if not isinstance(name, str) or name not in zoo_entries():
        raise ValueError(
            f"The repository has no model {name!r}. {suggest(str(name), zoo_entries())}"
        )
    return zoo_entries()[name]


def zoo_records() -> list[Record]:
    """The records of the 600 reference CNNs that ship with the package."""
    return read_records(SHIPPED_FILE)[0]
