"""People's judgements of the repository's models: their file, and how well they agree."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.metrics.agreement import Kappa, cohen, fleiss
from invwidgets.runtime.files import atomic_write
from invwidgets.surveys.records import Record
from invwidgets.surveys.survey import zoo_records
from invwidgets.validation import one_of, real

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT, VERSION = "invwidgets ratings", 1
CONDITIONS = ("examples", "evidence")
ANSWERS = ("invariant", "variant")
MAX_BYTES = 8 * 10**6


@cache
def rated_models() -> dict[str, Record]:
    """The models that a study draws from: all but those near chance."""
    records = zoo_records()
    return {each.name: each for each in records if each.metadata["computed_label"] in ANSWERS}


@dataclass(frozen=True)
class Rating:
    """One answer."""

    rater: str  # a random id, since two people may share a name
    name: str
    condition: str
    model: str
    answer: str
    time: float  # seconds since 1970


@dataclass(frozen=True)
class Agreement:
    """In one condition."""

    condition: str
    raters: int
    models: int  # that two or more have rated
    statistic: str  # Cohen, Fleiss, or empty for one rater
    between: Kappa
    answers: int
    right: float  # the share of answers that equal the computed label
    with_labels: Kappa


class Ratings:
    """The answers of any number of raters. Of two to one question, the later counts."""

    def __init__(self, ratings: Iterable[Rating]) -> None:
        in_order = sorted(ratings, key=lambda rating: rating.time)
        self._ratings = list({(r.rater, r.condition, r.model): r for r in in_order}.values())

    def table(self) -> DataFrame:
        """A row for each answer, with the model's computed label."""
        import pandas as pd

        columns = ["rater", "name", "condition", "model", "answer"]
        frame = pd.DataFrame([asdict(rating) for rating in self._ratings], columns=columns)
        return frame.assign(computed_label=[_label(rating) for rating in self._ratings])

    def agreement(self) -> DataFrame:
        """A row for each condition, with 95 % intervals.

        `kappa` is between the raters: Cohen's for two, and Fleiss's for more. `label_kappa` is
        Cohen's between all answers and the computed labels, and `right` the share that agree.
        """
        import pandas as pd

        rows = [
            (a.condition, a.raters, a.models, a.statistic, *a.between, a.right, *a.with_labels)
            for a in agreements(self._ratings)
        ]
        columns = [
            *("condition", "raters", "shared_models", "statistic", "kappa", "low", "high"),
            *("right", "label_kappa", "label_low", "label_high"),
        ]
        return pd.DataFrame(rows, columns=columns).set_index("condition")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `load_ratings`."""
        write_ratings(path, self, None)

    def __len__(self) -> int:
        return len(self._ratings)

    def __repr__(self) -> str:
        raters = len({rating.rater for rating in self._ratings})
        return f"<Ratings: {len(self)} answers by {raters} rater{'s' * (raters != 1)}>"


def agreements(ratings: list[Rating]) -> list[Agreement]:
    """Of each condition that has answers."""
    groups = {name: [r for r in ratings if r.condition == name] for name in CONDITIONS}
    return [_agreement(name, group) for name, group in groups.items() if group]


def _agreement(condition: str, ratings: list[Rating]) -> Agreement:
    by_model: dict[str, list[bool]] = defaultdict(list)
    for rating in sorted(ratings, key=lambda rating: rating.rater):
        by_model[rating.model].append(rating.answer == "variant")
    shared = [answers for answers in by_model.values() if len(answers) > 1]
    raters = len({rating.rater for rating in ratings})
    if raters <= 2:
        between = cohen(*np.array(shared, bool).reshape(-1, 2).T)
    else:
        between = fleiss(np.array([*map(sum, shared)]), np.array([*map(len, shared)]))
    said, computed = np.array([[r.answer, _label(r)] for r in ratings]).T == "variant"
    return Agreement(
        condition,
        raters,
        len(shared),
        "" if raters == 1 else "Cohen" if raters == 2 else "Fleiss",
        between,
        len(ratings),
        float(np.mean(said == computed)),
        cohen(said, computed, np.array([rating.model for rating in ratings])),
    )


def _label(rating: Rating) -> str:
    return rated_models()[rating.model].metadata["computed_label"]


def ratings_json(ratings: Ratings, owner: dict[str, str] | None) -> str:
    """A file's content. `owner` has the rater and name of the person who can resume it."""
    answers = [asdict(rating) for rating in ratings._ratings]
    content = {"format": FORMAT, "version": VERSION, "owner": owner, "answers": answers}
    return json.dumps(content, indent=1)


def write_ratings(
    path: str | os.PathLike[str], ratings: Ratings, owner: dict[str, str] | None
) -> None:
    """Write `ratings_json` atomically."""
    with atomic_write(path) as file:
        file.write(ratings_json(ratings, owner).encode())


def parse_ratings(content: bytes, name: object) -> tuple[list[Rating], dict[str, str] | None]:
    """The answers and the owner in the file called `name`."""
    try:
        stored = json.loads(content) if len(content) <= MAX_BYTES else None
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(
            f"{name} is not a whole invwidgets ratings file of at most {MAX_BYTES // 10**6} MB. "
            "Give one that the rating study saved."
        )
    if stored.get("version") != VERSION:
        raise ValueError(
            f"{name} has format version {stored.get('version')}, and this invwidgets reads "
            f"version {VERSION}. Upgrade invwidgets."
        )
    try:
        owner = stored["owner"] and {key: str(stored["owner"][key]) for key in ("rater", "name")}
        return list(map(_rating, stored["answers"])), owner
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged ({str(error)[:80]}). Copy it again.") from error


def _rating(entry: dict[str, Any]) -> Rating:
    return Rating(
        str(entry["rater"]),
        str(entry["name"]),
        one_of("condition", entry["condition"], CONDITIONS),
        one_of("model", entry["model"], rated_models()),
        one_of("answer", entry["answer"], ANSWERS),
        real("time", entry["time"]),
    )


def read_ratings(path: Path) -> tuple[list[Rating], dict[str, str] | None]:
    """`parse_ratings`, for a file."""
    with path.open("rb") as file:
        return parse_ratings(file.read(MAX_BYTES + 1), path)


def load_ratings(*paths: str | os.PathLike[str]) -> Ratings:
    """Merge the files that rating studies saved. A folder stands for its files ratings*.json."""
    places = [Path(path).expanduser() for path in paths]
    files = [
        file
        for place in places
        for file in (sorted(place.glob("ratings*.json")) if place.is_dir() else [place])
    ]
    if not files:
        raise ValueError("There are no ratings. Name their files, or a folder of ratings*.json.")
    return Ratings(rating for file in files for rating in read_ratings(file)[0])
