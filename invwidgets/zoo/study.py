"""One person's part in the rating study: their questions, and their file."""

import os
import re
import time
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from invwidgets.validation import Array, whole
from invwidgets.zoo.ratings import (
    CONDITIONS,
    Rating,
    Ratings,
    rated_models,
    read_ratings,
    write_ratings,
)

SHOWN_EXAMPLES = 5


class Study:
    """One rater's questions and answers.

    Every change is written at once, on top of what the ratings file holds then.
    """

    def __init__(
        self, name: str | None, count: int, seed: int, path: str | os.PathLike[str] | None
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"rater must be a name, not {name!r}.")
        names, self._seed = list(rated_models()), whole("seed", seed, 0)
        drawn = np.random.default_rng(seed).permutation(names)
        self._models = drawn[: whole("count", count, 1, len(names))]
        slug = re.sub(r"\W+", "-", f"ratings {name or ''}").strip("-")[:60]
        self.path = Path(f"{slug}.json" if path is None else path).expanduser().resolve()
        stored, owner = read_ratings(self.path) if self.path.exists() else ([], None)
        if owner and name is not None and owner["name"] != name:
            raise ValueError(
                f"{self.path} holds the ratings of {owner['name']!r}. Pass that name to resume "
                "them, or another path."
            )
        self.owner = owner or {"rater": uuid.uuid4().hex[:12], "name": name or ""}
        self.ratings = Ratings(stored)
        self.merge([])

    @property
    def all_answers(self) -> list[Rating]:
        """The answers in the file, with those of other raters that were merged into it."""
        return self.ratings._ratings

    def questions(self, condition: str) -> list[str]:
        """The models to rate, which are the same in both conditions, in this one's order."""
        rng = np.random.default_rng([self._seed, CONDITIONS.index(condition)])
        return rng.permutation(self._models).tolist()

    def answers(self, condition: str) -> dict[str, str]:
        """This rater's answers in `condition`, by model."""
        own = (rating for rating in self.all_answers if rating.rater == self.owner["rater"])
        return {rating.model: rating.answer for rating in own if rating.condition == condition}

    def open_questions(self, condition: str) -> list[int]:
        """The positions in `questions` of the models that this rater has yet to answer."""
        given = self.answers(condition)
        return [i for i, model in enumerate(self.questions(condition)) if model not in given]

    def examples(self, model: str, count: int) -> Array:
        """Which of a model's `count` stored examples to show. Each person draws their own."""
        rng = np.random.default_rng(zlib.crc32(f"{self.owner['rater']} {model}".encode()))
        return rng.choice(count, SHOWN_EXAMPLES, replace=False)

    def answer(self, condition: str, model: str, answer: str) -> None:
        """Save this rater's answer on `model`, in place of any earlier one."""
        now = max([time.time(), *(rating.time + 1e-3 for rating in self.all_answers)])
        rater, name = self.owner["rater"], self.owner["name"]
        rating = Rating(
            rater=rater, name=name, condition=condition, model=model, answer=answer, time=now
        )
        self.merge([rating])

    def merge(self, others: Iterable[Rating]) -> None:
        """Add the answers `others` to those in the file, and save it."""
        stored = read_ratings(self.path)[0] if self.path.exists() else []
        merged = Ratings([*self.all_answers, *stored, *others])
        write_ratings(self.path, merged, self.owner)
        self.ratings = merged
