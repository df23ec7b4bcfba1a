"""The ratings as users get them, and how well their raters agree."""

from __future__ import annotations

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from invwidgets.metrics.agreement import Kappa, cohen, fleiss
from invwidgets.workshop.ratings.rating_set import (
    CONDITIONS,
    Rating,
    RatingSet,
    merged,
    plain_name,
    rated_models,
    read_ratings,
    write_ratings,
)

if TYPE_CHECKING:
    from pandas import DataFrame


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


class Ratings:
    """The answers of any number of raters. Of two to one question, the later counts.

    With `blind`, the tables leave out whatever would give away the computed labels.
    """

    def __init__(self, ratings: RatingSet, blind: bool = False) -> None:
        self._ratings, self._blind = ratings, blind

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
        write_ratings(path, self._ratings, None)

    def __len__(self) -> int:
        return len(self._ratings)

    def __repr__(self) -> str:
        raters = len({rating.rater for rating in self._ratings})
        noun = "rater" if raters == 1 else "raters"
        return f"<Ratings: {len(self)} answers by {raters} {noun}>"


def namesake_notes(ratings: Iterable[Rating]) -> list[str]:
    """A sentence for each name that several raters share, since they may be one person."""
    counts = Counter({rating.rater: plain_name(rating.name) for rating in ratings}.values())
    return [
        f"{count} raters are called {name!r}, and count as different people. If they are one, "
        "that person should choose both files under Resume, and download again."
        for name, count in counts.items()
        if name and count > 1
    ]


def agreements(ratings: RatingSet | list[Rating]) -> list[Agreement]:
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


def load_ratings(*paths: str | os.PathLike[str]) -> Ratings:
    """Merge the files that rating studies saved. A folder stands for its files ratings*.json.

    >>> iw.rating_study("Ada", count=3).answer("variant")
    >>> iw.load_ratings("ratings-Ada.json").table().answer.tolist()
    ['variant']
    """
    files = []
    for path in (Path(each).expanduser() for each in paths):
        files += sorted(path.glob("ratings*.json")) if path.is_dir() else [path]
    if not files:
        raise ValueError("There are no ratings. Name their files, or a folder of ratings*.json.")
    return Ratings(merged(*(read_ratings(file).ratings for file in files)))
