"""Simulates how often the check gives a wrong label, with the true loss exactly at the limit.

There both "within" and "outside" are wrong, and each may come in 2.5 % of the runs.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import cache, partial
from time import monotonic
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.random import Generator

import invwidgets as iw
from invwidgets.data.labels import Labels
from invwidgets.data.sampling import arrange
from invwidgets.scores.evidence import Limits
from invwidgets.scores.known import KnownScores
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.table import ScoreTable
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array
from scripts.replay import replay

COUNT, LIMIT = 2000, 0.05
_QUIET: dict[str, Any] = {"layout": "raw", "progress": False, "cache": False}
_WIDTH = 16  # of a simulated face's embedding


def whole(random: Generator, steps: int, count: int) -> tuple[Array, Array]:
    """Right or wrong. At each value 6 % turn wrong and 1 % turn right."""
    reference = random.random(count) < 0.8
    chances = np.where(reference, 0.06 / 0.8, 0.01 / 0.2)
    return reference * 1.0, (reference ^ (random.random((steps, count)) < chances)) * 1.0


def fractional(random: Generator, steps: int, count: int) -> tuple[Array, Array]:
    """Skewed, as IoU is: most images lose little, and a few nearly all."""
    reference = random.uniform(0.6, 1, count)
    return reference, reference * (1 - random.beta(0.05, 0.75, (steps, count)))


def steady(random: Generator, steps: int, count: int) -> tuple[Array, Array]:
    """All images lose about the same, and 1 in 500 collapses."""
    loss = (LIMIT - 0.002 * 0.8) / 0.998 + random.uniform(-0.1, 0.1, (steps, count))
    return np.full(count, 0.8), np.where(random.random((steps, count)) < 0.002, 0, 0.8 - loss)


def rare_collapse(random: Generator, steps: int, count: int) -> tuple[Array, Array]:
    """All images gain a little, so that a variance taken from the first ones would be zero."""
    collapses = random.random((steps, count)) < 0.06
    return np.full(count, 0.99), np.where(collapses, 0.0, 1.0)


def _independent(draw: Callable[..., tuple[Array, Array]], steps: int, random: Generator) -> str:
    return replay(*draw(random, steps, COUNT), LIMIT).label


def _floor(random: Generator) -> str:
    reference = (random.random(COUNT) < 0.8) * 1.0
    return replay(reference, reference[None], LIMIT, min_score=0.8).label


def _groups(count: int, spread: float, sign: int, random: Generator) -> str:
    """One group in 20 turns wrong as a whole, or for `sign` −1 right. Other images flip alone."""
    groups = random.permutation(COUNT) % count
    if spread:
        sizes = random.lognormal(0, spread, count)
        groups = random.choice(count, COUNT, p=sizes / sizes.sum())
    turns, draw = (random.random(count) < 0.05)[groups], random.random(COUNT)
    lost = 0.03 + (LIMIT - 0.05 * sign) / 0.95
    before = np.where(turns, sign > 0, draw >= 0.03) * 1.0
    after = np.where(turns, sign < 0, draw < 1 - lost) * 1.0
    return replay(before, after[None], LIMIT, groups=groups).label


@cache
def _long_tail(rare_size: int) -> tuple[Array, Array]:
    """The labels of 40,000 images, and which are lost: all of the rare classes, and no others."""
    rare = np.arange(round(LIMIT * 40_000)) // rare_size + 2
    return (labels := np.concatenate([np.arange(38_000) % 2, rare])), labels >= 2


def _tail_in_a_check(rare_size: int, random: Generator) -> str:
    labels, is_lost = _long_tail(rare_size)
    return _checked(np.ones(len(labels)), 1.0 - is_lost[None], labels, random, max_slice_drop=1)


def _tail_in_an_analysis(rare_size: int, random: Generator) -> str:
    """Half of each rare class is lost, and each common image by chance."""
    labels, is_rare = _long_tail(rare_size)
    order = arrange(
        Labels.of(labels, len(labels)), len(labels), None, 0, int(random.integers(2**31))
    )
    sample = order.part(slice(COUNT))
    kept = random.random(COUNT) >= np.where(is_rare[sample.indices], 0.5, 0.025 / 0.95)
    table = ScoreTable(
        reference=np.ones(COUNT),
        swept=1.0 * kept[None],
        groups=sample.groups,
        weights=sample.weights,
    )
    limits = Limits(axis=Axis("", "", np.ones(1), None), tested=np.ones(1, bool), max_drop=LIMIT)
    return complete_evidence(KnownScores(table), limits).label


def _slices(random: Generator) -> str:
    """The whole, 40 classes and 5 cameras all lie at their limit, at three values."""
    labels, cameras = random.integers(40, size=COUNT), random.integers(5, size=COUNT)
    return _checked(*whole(random, 3, COUNT), labels, random, by=cameras, max_slice_drop=LIMIT)


def _one_slice(random: Generator) -> str:
    """One class of 2 % lies at its limit, and the whole at its own."""
    labels = (random.random(count := 5 * COUNT) < 0.02) * 1
    chances = np.where(labels, LIMIT + 0.1, (LIMIT - 0.02 * (LIMIT + 0.1)) / 0.98)
    return _checked(np.ones(count), 1.0 * (random.random((1, count)) >= chances), labels, random)


def _baseline(random: Generator) -> str:
    """The model is the baseline's equal untransformed, and lies at the limit at one value."""
    reference, (old, new) = random.random(COUNT) < 0.9, whole(random, 1, COUNT)
    items = np.column_stack([reference, reference, new[0], old]).astype(np.float32)
    sweep = iw.Sweep(lambda rows, step: rows.roll(-2 * int(step), 1), [0, 1], identity=0)
    data = items, random.integers(10, size=COUNT)
    options = {"max_drop": LIMIT, "score": _as_given, **_QUIET}
    return iw.audit(lambda x: x[:, :1], data, [sweep], lambda x: x[:, 1:2], **options).label


def _equal_models(random: Generator) -> str:
    """With a limit of zero, "better" under any of three sweeps counts as a wrong within."""
    is_hard = random.random((COUNT, 1)) < 0.2
    items = np.where(is_hard, random.random((COUNT, 14)) < 0.5, 1).astype(np.float32)

    def moved(first: int, rows: torch.Tensor, value: int) -> torch.Tensor:
        return rows.roll(-2 * (value and first + value), 1)

    suite = {str(at): iw.Sweep(partial(moved, at), [0, 1, 2], identity=0) for at in (0, 2, 4)}
    options = {"max_drop": 0, "score": _as_given, **_QUIET}
    found = iw.audit(lambda x: x[:, :1], items, suite, lambda x: x[:, 1:2], **options)
    is_better = any(each.verdict == "better" for each in found._answers)
    return "within" if is_better else found.label


def _cut_short(random: Generator) -> str:
    """On a clock that ticks with each batch, the time ends at random, and a second call goes on."""
    scores, labels = whole(random, 1, COUNT), random.integers(10, size=COUNT)
    seed, ticks = int(random.integers(2**31)), itertools.count(monotonic())
    with patch("invwidgets.scores.pausing.monotonic", ticks.__next__):
        for _ in range(2):
            limit = float(next(ticks) - monotonic() + random.integers(1, 40))
            options: dict[str, Any] = {"time_limit": max(1, limit), "cache_key": "scores"}
            label = _checked(*scores, labels, np.random.default_rng(seed), **options)
            if label != "inconclusive":
                break
    return label


def _checked(
    reference: Array, swept: Array, labels: Array, random: Generator, **options: Any
) -> str:
    """What `iw.check` says of items that carry their own scores."""
    items = np.column_stack([reference, swept.T, random.random(len(labels))]).astype(np.float32)
    values = np.arange(len(swept) + 1)
    sweep = iw.Sweep(lambda rows, step: rows.roll(-int(step), 1), values, identity=0)
    options |= {"seed": int(random.integers(2**31)), "samples": COUNT, "score": _as_given, **_QUIET}
    return iw.check(lambda rows: rows, (items, labels), sweep, LIMIT, **options).label


def _as_given(outputs: torch.Tensor, *_: Any) -> torch.Tensor:
    return outputs[:, 0]


def _faces(random: Generator, sizes: Array) -> tuple[Array, Array]:
    """Embeddings of people with those numbers of photos, each beside a random push, and whose."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    own = random.normal(size=(len(sizes), _WIDTH))[labels]
    rows = own + 0.55 * random.normal(size=own.shape), random.normal(size=own.shape)
    return np.hstack(rows).astype(np.float32), labels


def _pushed(rows: torch.Tensor, value: float) -> torch.Tensor:
    return rows + value * rows.roll(_WIDTH, 1)


def _hazy(rows: torch.Tensor, value: float) -> torch.Tensor:
    """Draws all faces toward one, which strangers then resemble as much as they do that."""
    return rows + value * (torch.arange(2 * _WIDTH) == 0)


def _embedded(rows: torch.Tensor) -> torch.Tensor:
    """All faces have something in common."""
    return _hazy(rows, 3)[:, :_WIDTH]


@cache
def _true_rates(transform: Callable[..., torch.Tensor], value: float) -> tuple[float, float]:
    """The match rate untransformed, and the larger of its fall and the false accepts' rise."""
    rows = torch.from_numpy(_faces(np.random.default_rng(0), np.full(1_000_000, 2))[0])
    partners, cosine = _embedded(rows[1::2]), torch.nn.functional.cosine_similarity
    before, after = (_embedded(transform(rows[::2], each)) for each in (0, value))
    threshold = cosine(before, partners.roll(1, 0)).quantile(0.99)
    (matched, still), (accepted, now) = (
        [(cosine(each, others) > threshold).double().mean().item() for each in (before, after)]
        for others in (partners, partners.roll(1, 0))
    )
    return matched, max(matched - still, now - accepted)


def _verification(transform: Any, value: float, people: int, random: Generator) -> str:
    sizes = 1 + np.minimum(random.zipf(1.8, people), 500)
    sweep = iw.Sweep(transform, [0, value], identity=0)
    options = {"task": "verification", "samples": min(4 * people, int(sizes.sum())), **_QUIET}
    return iw.check(
        _embedded, _faces(random, sizes), sweep, _true_rates(transform, value)[1], **options
    ).label


def _verification_floor(random: Generator) -> str:
    sweep, data = iw.Sweep(_pushed, [0, 0.01], identity=0), _faces(random, np.full(1000, 2))
    options = {"task": "verification", "min_score": _true_rates(_pushed, 0.3)[0], **_QUIET}
    return iw.check(_embedded, data, sweep, 0.1, **options).label


CASES: dict[str, Callable[[Generator], str]] = {
    "Independent images, one value": partial(_independent, whole, 1),
    "Independent images, five values": partial(_independent, whole, 5),
    "The score at `min_score`": _floor,
    "Continuous scores, skewed": partial(_independent, fractional, 1),
    "Continuous scores that vary little": partial(_independent, steady, 1),
    "Continuous scores that rarely collapse": partial(_independent, rare_collapse, 1),
    "A long tail of 400 classes of 5 images": partial(_tail_in_a_check, 5),
    "A long tail of 72 classes of 28 images": partial(_tail_in_a_check, 28),
    "The tail of 400 classes, in an analysis": partial(_tail_in_an_analysis, 5),
    "50 equal groups, which rarely fail whole": partial(_groups, 50, 0, 1),
    "50 equal groups, which rarely gain whole": partial(_groups, 50, 0, -1),
    "200 equal groups, which rarely fail whole": partial(_groups, 200, 0, 1),
    "200 unequal groups, which rarely fail whole": partial(_groups, 200, 1, 1),
    "Verification, by its matches": partial(_verification, _pushed, 0.3, 600),
    "Verification, by its matches, of 3,000 people": partial(_verification, _pushed, 0.3, 3000),
    "Verification, by its strangers": partial(_verification, _hazy, 4, 600),
    "Verification, at `min_score`": _verification_floor,
    "45 slices and the whole": _slices,
    "One rare slice and the whole": _one_slice,
    "Against a baseline": _baseline,
    "Two equal models: better, or worse": _equal_models,
    "Cut short by `time_limit`, and called again": _cut_short,
}


def labels_of(case: str, runs: int) -> Array:
    """The labels of that many seeded runs of one of the `CASES`."""
    return np.array([CASES[case](np.random.default_rng([1, run])) for run in range(runs)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="a word in the names of the cases to run")
    options = parser.parse_args()
    print("| Case | Wrongly within | Wrongly outside |\n|---|---|---|")
    for case in (case for case in CASES if options.only in case):
        labels = labels_of(case, options.runs)
        shares = (f"{100 * np.mean(labels == each):.1f} %" for each in ("within", "outside"))
        print(f"| {case} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
