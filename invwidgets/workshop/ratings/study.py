"""One person's part in the rating study: their questions, and their file."""

import os
import re
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from invwidgets.validation import Array, whole
from invwidgets.wording import listed
from invwidgets.workshop.ratings.rating_set import (
    CONDITIONS,
    Owner,
    Rating,
    RatingSet,
    RatingsFile,
    merged,
    plain_name,
    rated_models,
    read_ratings,
    write_ratings,
)

SHOWN_EXAMPLES = 5


class Study:
    """One rater's questions and answers.

    Every change is written at once, on top of what the ratings file holds then.

    Attributes:
        ratings: The answers in the file, with those of other raters that were merged into it.
    """

    def __init__(
        self, name: str | None, count: int, seed: int, path: str | os.PathLike[str] | None
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"rater must be a name, not {name!r}.")
        names, self._seed = list(rated_models()), whole("seed", seed, 0)
        drawn = np.random.default_rng(seed).permutation(names)
        self._models = drawn[: whole("count", count, 1, len(names))]
        self.path = (
            Path(_default_path(name, Path()) if path is None else path).expanduser().resolve()
        )
        self.owner, self.ratings = Owner(uuid.uuid4().hex[:12], name or ""), RatingSet([])
        self.reload()
        if name is not None and plain_name(self.owner.name) != plain_name(name):
            raise ValueError(
                f"{self.path} holds the ratings of {self.owner.name!r}. Pass that name to resume "
                "them, or another path. To change the name, pass none, and type it in the widget."
            )
        self._save(self.ratings, self.owner)

    @property
    def rater(self) -> str:
        """The id that this person's answers carry."""
        return self.ratings.person(self.owner.rater)

    @property
    def own_answers(self) -> list[Rating]:
        """This rater's answers, in all conditions."""
        rater = self.rater
        return [rating for rating in self.ratings if rating.rater == rater]

    def questions(self, condition: str) -> list[str]:
        """The models to rate, which are the same in both conditions, in this one's order."""
        rng = np.random.default_rng([self._seed, CONDITIONS.index(condition)])
        return rng.permutation(self._models).tolist()

    def answers(self, condition: str) -> dict[str, str]:
        """This rater's answers in `condition`, by model."""
        return {each.model: each.answer for each in self.own_answers if each.condition == condition}

    def open_questions(self, condition: str) -> list[int]:
        """The positions in `questions` of the models that this rater has yet to answer."""
        given = self.answers(condition)
        return [i for i, model in enumerate(self.questions(condition)) if model not in given]

    def is_under_way(self, conditions: Iterable[str]) -> bool:
        """Whether this rater has begun, and still has questions in any of the `conditions`."""
        return bool(self.own_answers) and any(map(self.open_questions, conditions))

    @property
    def is_final(self) -> bool:
        """Whether this rater has finished both rounds, and so may have seen their score."""
        return not any(map(self.open_questions, CONDITIONS))

    def holds_only_an_unfinished_file(self) -> bool:
        """Whether all answers are one other rater's, who has a round to go. It may be this one."""
        raters = {rating.rater for rating in self.ratings}
        rounds = Counter(rating.condition for rating in self.ratings)
        is_unfinished = any(rounds[each] < len(self._models) for each in CONDITIONS)
        return len(raters) == 1 and self.rater not in raters and is_unfinished

    def examples(self, model: str, count: int) -> Array:
        """Which of a model's `count` stored examples to show. Each person draws their own."""
        rng = np.random.default_rng(zlib.crc32(f"{self.rater} {model}".encode()))
        return rng.choice(count, SHOWN_EXAMPLES, replace=False)

    def reload(self) -> None:
        """Take in what other widgets have written to the file."""
        if self.path.exists():
            stored = read_ratings(self.path)
            self.ratings = merged(self.ratings, stored.ratings)
            self.owner = stored.owner or self.owner

    def answer(self, condition: str, model: str, answer: str) -> None:
        """Save this rater's answer on `model`, in place of any earlier one."""
        self.reload()
        if self.is_final:
            raise ValueError("Both rounds are done and scored, so the answers are final.")
        now = max([time.time(), *(rating.time + 1e-3 for rating in self.ratings)])
        rater, name = self.owner
        rating = Rating(
            rater=rater, name=name, condition=condition, model=model, answer=answer, time=now
        )
        self._save(merged(self.ratings, RatingSet([rating])), self.owner)

    def under_name(self, name: str) -> "Study":
        """The study of whoever types `name`: this one, unless it has answers without that name."""
        self.reload()
        if self.own_answers and plain_name(self.owner.name) != plain_name(name):
            if not name.strip():
                raise ValueError(f"These are the answers of {self.owner.name!r}. Type a name.")
            path = _default_path(name, self.path.parent)
            return Study(name.strip(), len(self._models), self._seed, path)
        self._save(self.ratings, self.owner._replace(name=name.strip()))
        return self

    def doubt_about(self, files: Mapping[str, RatingsFile]) -> str:
        """A question for someone who resumes from `files` that may be another's; else empty."""
        self.reload()
        owners = {
            self.ratings.person(f.owner.rater): f.owner.name for f in files.values() if f.owner
        }
        names = {plain_name(name) for name in (self.owner.name, *owners.values())} - {""}
        answering = owners.keys() | ({self.rater} if self.own_answers else set())
        if len(answering) < 2 and len(names) < 2:
            return ""
        whose = listed(
            sorted({repr(name) if name else "a nameless rater" for name in owners.values()})
        )
        return (
            f"{listed(list(files))} holds the answers of {whose}. If those are yours, they join "
            f"your {len(self.own_answers)} here, and of two on one model the later counts."
        )

    def resume(self, files: Mapping[str, RatingsFile]) -> None:
        """Take `files`, by their names, as this person's own, and go on from them.

        If that replaces any answer, all are first kept apart in a backup beside the file.
        """
        self.reload()
        owners = []
        for name, file in files.items():
            if file.owner is None:
                raise ValueError(f"{name} is a collection, and nobody's own. Use Merge for it.")
            owners.append(file.owner)
        rater = self.owner.rater
        ids = {rater, *(owner.rater for owner in owners)}
        apart = merged(self.ratings, *(file.ratings for file in files.values()))
        ratings = merged(apart, RatingSet([], [ids]))
        if len(ratings) < len(apart):
            write_ratings(self.path.with_suffix(f".{time.time_ns()}.backup"), apart, self.owner)
        self._save(ratings, Owner(owners[0].rater, self.owner.name or owners[0].name))

    def merge(self, files: Mapping[str, RatingsFile]) -> None:
        """Add other people's `files`, by their names. One person is never counted twice unasked.

        The one file under this rater's name is taken as their own, if they have no answers yet.
        """
        self.reload()
        ratings = merged(self.ratings, *(file.ratings for file in files.values()))
        known = {ratings.person(r) for r in (self.rater, *(a.rater for a in self.ratings))}
        namesakes = {
            ratings.person(file.owner.rater): name
            for name, file in files.items()
            if file.owner
            and plain_name(file.owner.name) == plain_name(self.owner.name)
            and ratings.person(file.owner.rater) not in known
        }
        # Whoever has no answers is collecting, if they bring several files that could be theirs.
        is_collecting = not self.own_answers and len(namesakes if self.owner.name else files) > 1
        if namesakes and not is_collecting:
            name = next(iter(namesakes.values()))
            if not self.owner.name:
                raise ValueError(
                    f"{name} may be your own, since neither its rater nor you have a name. If it "
                    "is, choose it under Resume. If not, type your name, and merge it again."
                )
            if self.own_answers:
                raise ValueError(
                    f"{name} may be your own, since its rater's name is the same as yours. If it "
                    "is, choose it under Resume. If not, change your name, and merge it again."
                )
            self.resume({name: files[name]})
        self._save(merged(self.ratings, ratings), self.owner)

    def earlier_file(self) -> tuple[str, RatingsFile] | None:
        """The latest file beside this one, which may be this person's from before a new name."""
        known = {self.rater, *(rating.rater for rating in self.ratings)}
        for path, file in _files_in(self.path.parent):
            if file.owner and file.ratings and self.ratings.person(file.owner.rater) not in known:
                return path.name, file
        return None

    def _save(self, ratings: RatingSet, owner: Owner) -> None:
        """Write the file, with the owner's present name on all their answers."""
        rater = ratings.person(owner.rater)
        named = (replace(r, name=owner.name) if r.rater == rater else r for r in ratings)
        ratings = RatingSet(named, ratings.same_person)
        write_ratings(self.path, ratings, owner)
        self.ratings, self.owner = ratings, owner


def file_name(name: str) -> str:
    """What the ratings file of the rater called `name` is called."""
    return re.sub(r"\W+", "-", f"ratings {name}").strip("-")[:60] + ".json"


def _default_path(name: str | None, folder: Path) -> Path:
    """This rater's file in a `folder`, also if the name was typed a little otherwise."""
    usual = folder / file_name(name or "")
    if name and not usual.exists():
        for path, file in _files_in(folder):
            if file.owner and plain_name(file.owner.name) == plain_name(name):
                return path
    return usual


def _files_in(folder: Path) -> Iterator[tuple[Path, RatingsFile]]:
    """The sound ratings files in `folder`, the latest first."""
    for path in sorted(folder.glob("ratings*.json"), key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValueError):
            yield path, read_ratings(path)
