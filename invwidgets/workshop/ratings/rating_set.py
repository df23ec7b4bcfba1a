"""People's judgements of the zoo's models, with each person counted once, and their file."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from invwidgets.runtime.container import check_format
from invwidgets.runtime.files import atomic_write
from invwidgets.surveys.records import Record
from invwidgets.validation import one_of, real
from invwidgets.workshop.zoo.catalog import zoo_records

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


class RatingSet:
    """The ratings of any number of people. Of two on one question, the later counts.

    Each rating that it yields carries its person's one id, and their latest name.

    Attributes:
        same_person: Each group holds ids that one person has rated under.
    """

    def __init__(
        self, ratings: Iterable[Rating], same_person: Iterable[Iterable[str]] = ()
    ) -> None:
        self.same_person = _joined(same_person)
        in_order = [
            replace(rating, rater=self.person(rating.rater))
            for rating in sorted(ratings, key=lambda rating: rating.time)
        ]
        names = {rating.rater: rating.name for rating in in_order}
        latest = {(r.rater, r.condition, r.model): r for r in in_order}.values()
        self._ratings = [replace(rating, name=names[rating.rater]) for rating in latest]

    def person(self, rater: str) -> str:
        """The one id that stands for all those of the person who has used the id `rater`."""
        return next((min(ids) for ids in self.same_person if rater in ids), rater)

    def __iter__(self) -> Iterator[Rating]:
        return iter(self._ratings)

    def __len__(self) -> int:
        return len(self._ratings)


def merged(*parts: RatingSet) -> RatingSet:
    """All the answers of `parts`, with each person counted once."""
    return RatingSet(
        (rating for part in parts for rating in part),
        (ids for part in parts for ids in part.same_person),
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


class Owner(NamedTuple):
    """The person who can go on from a ratings file."""

    rater: str
    name: str


class RatingsFile(NamedTuple):
    """What a ratings file holds. One that `Ratings.save` wrote has no owner."""

    ratings: RatingSet
    owner: Owner | None


def ratings_json(ratings: RatingSet, owner: Owner | None) -> str:
    """A ratings file's text."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "owner": owner and owner._asdict(),
        "same_person": [sorted(ids) for ids in ratings.same_person],
        "answers": [asdict(rating) for rating in ratings],
    }
    return json.dumps(content, indent=1)


def write_ratings(path: str | os.PathLike[str], ratings: RatingSet, owner: Owner | None) -> None:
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
        return RatingsFile(RatingSet(map(_rating, stored["answers"]), same_person), owner or None)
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
