"""People's judgements of the zoo's models: their file, and how well they agree."""

from __future__ import annotations

import json
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from invwidgets.metrics.agreement import Kappa, cohen, fleiss
from invwidgets.runtime.container import check_format
from invwidgets.runtime.files import atomic_write
from invwidgets.surveys.records import Record
from invwidgets.surveys.survey import zoo_records
from invwidgets.validation import one_of, real

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT, VERSION = "invwidgets ratings", 2
CONDITIONS = ("examples", "evidence")
ANSWERS = ("invariant", "variant")
MAX_BYTES = 8 * 10**6


@cache
def rated_models() -> dict[str, Record]:
    """The models that a study draws from: all but those near chance."""
    records = zoo_records()
    return {each.name: each for each in records if each.metadata["computed_label"] in ANSWERS}


@dataclass(frozen=True, kw_only=True)
class Rating:
    """One rater's answer on one model, in one condition."""

    rater: str  # a random id, since two people may share a name
    name: str
    condition: str
    model: str
    answer: str
    time: float  # seconds since 1970


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How well the raters of one condition agree with each other and with the labels."""

    condition: str
    raters: int
    models: int  # that two or more have rated
    statistic: str  # Cohen, Fleiss, or empty for one rater
    between: Kappa
    answers: int
    right: float  # the share of answers that equal the computed label
    with_labels: Kappa


class Owner(NamedTuple):
    """The person who can go on from a ratings file."""

    rater: str
    name: str


class Ratings:
    """The answers of any number of raters. Of two to one question, the later counts.

    Each group in `same_person` holds ids that one person has rated under. With `blind`, the tables
    leave out whatever would give away the computed labels.
    """

    def __init__(
        self,
        ratings: Iterable[Rating],
        same_person: Iterable[Iterable[str]] = (),
        blind: bool = False,
    ) -> None:
        self._same_person, self._blind = _joined(same_person), blind
        in_order = [
            replace(rating, rater=self._person(rating.rater))
            for rating in sorted(ratings, key=lambda rating: rating.time)
        ]
        names = {rating.rater: rating.name for rating in in_order}
        latest = {(r.rater, r.condition, r.model): r for r in in_order}.values()
        self._ratings = [replace(rating, name=names[rating.rater]) for rating in latest]

    def table(self) -> DataFrame:
        """A row for each answer, with the model's computed label."""
        import pandas as pd

        columns = ["rater", "name", "condition", "model", "answer"]
        frame = pd.DataFrame([asdict(rating) for rating in self._ratings], columns=columns)
        labels = [None if self._blind else _computed_label(rating) for rating in self._ratings]
        return frame.assign(computed_label=labels)

    def agreement(self) -> DataFrame:
        """A row for each condition, with 95 % intervals.

        `kappa` is between the raters: Cohen's for two, and Fleiss's for more. `label_kappa` is
        Cohen's between all answers and the computed labels, and `right` the share that agree.
        Those two are NaN in the `ratings` of a study that its rater has yet to finish.
        """
        import pandas as pd

        for doubt in namesake_notes(self._ratings):
            warnings.warn(doubt, stacklevel=2)
        rows = [
            (a.condition, a.raters, a.models, a.statistic, *a.between, a.right, *a.with_labels)
            for a in agreements(self._ratings)
        ]
        columns = [
            *("condition", "raters", "shared_models", "statistic", "kappa", "low", "high"),
            *("right", "label_kappa", "label_low", "label_high"),
        ]
        table = pd.DataFrame(rows, columns=columns).set_index("condition")
        if self._blind:
            table[["right", "label_kappa", "label_low", "label_high"]] = np.nan
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `load_ratings`."""
        write_ratings(path, self, None)

    def __len__(self) -> int:
        return len(self._ratings)

    def __repr__(self) -> str:
        raters = len({rating.rater for rating in self._ratings})
        noun = "rater" if raters == 1 else "raters"
        return f"<Ratings: {len(self)} answers by {raters} {noun}>"

    def _person(self, rater: str) -> str:
        """The one id that stands for all those of the person who has used the id `rater`."""
        return next((min(ids) for ids in self._same_person if rater in ids), rater)


def merged(*parts: Ratings) -> Ratings:
    """All the answers of `parts`, with each person counted once."""
    return Ratings(
        (rating for part in parts for rating in part._ratings),
        (ids for part in parts for ids in part._same_person),
    )


def _joined(groups: Iterable[Iterable[str]]) -> list[set[str]]:
    """The `groups`, with those that share a member made into one."""
    joined: list[set[str]] = []
    for group in map(set, groups):
        apart = [each for each in joined if not each & group]
        joined = [*apart, group.union(*(each for each in joined if each & group))]
    return joined


def plain_name(name: str) -> str:
    """A rater's name without what varies when it is typed again: letter case and spacing."""
    return " ".join(name.casefold().split())


def namesake_notes(ratings: list[Rating]) -> list[str]:
    """A sentence for each name that several raters share, since they may be one person."""
    counts = Counter({rating.rater: plain_name(rating.name) for rating in ratings}.values())
    return [
        f"{count} raters are called {name!r}, and count as different people. If they are one, "
        "that person should choose both files under Resume, and download again."
        for name, count in counts.items()
        if name and count > 1
    ]


def agreements(ratings: list[Rating]) -> list[Agreement]:
    """The agreement in each condition that has answers."""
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
    answered, computed = np.array([[r.answer, _computed_label(r)] for r in ratings]).T == "variant"
    return Agreement(
        condition=condition,
        raters=raters,
        models=len(shared),
        statistic={1: "", 2: "Cohen"}.get(raters, "Fleiss"),
        between=between,
        answers=len(ratings),
        right=float(np.mean(answered == computed)),
        with_labels=cohen(answered, computed, np.array([rating.model for rating in ratings])),
    )


def _computed_label(rating: Rating) -> str:
    return rated_models()[rating.model].metadata["computed_label"]


class RatingsFile(NamedTuple):
    """What a ratings file holds. One that `Ratings.save` wrote has no owner."""

    ratings: Ratings
    owner: Owner | None


def ratings_json(ratings: Ratings, owner: Owner | None) -> str:
    """A ratings file's text."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "owner": owner and owner._asdict(),
        "same_person": [sorted(ids) for ids in ratings._same_person],
        "answers": [asdict(rating) for rating in ratings._ratings],
    }
    return json.dumps(content, indent=1)


def write_ratings(path: str | os.PathLike[str], ratings: Ratings, owner: Owner | None) -> None:
    """Write a ratings file atomically."""
    with atomic_write(path) as file:
        file.write(ratings_json(ratings, owner).encode())


def parse_ratings(content: bytes, name: object) -> RatingsFile:
    """The answers and the owner in the file called `name`."""
    stored: Any
    try:
        stored = json.loads(content) if len(content) <= MAX_BYTES else None
    except (ValueError, RecursionError):
        stored = None
    foreign = ValueError(
        f"{name} is not a whole invwidgets ratings file of at most {MAX_BYTES // 10**6} MB. "
        "Give one that the rating study saved."
    )
    check_format(stored, name, FORMAT, VERSION, foreign)
    try:
        owner = stored["owner"] and Owner(*(str(stored["owner"][key]) for key in Owner._fields))
        same_person = [map(str, ids) for ids in stored.get("same_person", ())]
        return RatingsFile(Ratings(map(_rating, stored["answers"]), same_person), owner or None)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged ({str(error)[:80]}). Copy it again.") from error


def _rating(entry: dict[str, Any]) -> Rating:
    return Rating(
        rater=str(entry["rater"]),
        name=str(entry["name"]),
        condition=one_of("condition", entry["condition"], CONDITIONS),
        model=one_of("model", entry["model"], rated_models()),
        answer=one_of("answer", entry["answer"], ANSWERS),
        time=real("time", entry["time"]),
    )


def read_ratings(path: Path) -> RatingsFile:
    """The answers and the owner in the ratings file at `path`."""
    with path.open("rb") as file:
        return parse_ratings(file.read(MAX_BYTES + 1), path)


def load_ratings(*paths: str | os.PathLike[str]) -> Ratings:
    """Merge the files that rating studies saved. A folder stands for its files ratings*.json."""
    files = []
    for path in (Path(each).expanduser() for each in paths):
        files += sorted(path.glob("ratings*.json")) if path.is_dir() else [path]
    if not files:
        raise ValueError("There are no ratings. Name their files, or a folder of ratings*.json.")
    return merged(*(read_ratings(file).ratings for file in files))
