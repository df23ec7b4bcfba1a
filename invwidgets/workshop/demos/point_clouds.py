"""Two small point clouds, on which to see what CKA ignores and what fools it."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from invwidgets.similarity.cka import cka
from invwidgets.similarity.inputs import centered_pair
from invwidgets.similarity.names import MEASURES
from invwidgets.similarity.pairwise import Representation, SimilarityScorer
from invwidgets.validation import Array, known_keywords, one_of, read_only, real, whole
from invwidgets.views import scales
from invwidgets.views.cards import BarsCard, Card, PointsCard
from invwidgets.views.mpl import draw

POINTS = 60

# Each change: its value at rest, and the least and the most that it can be.
CHANGES = {
    "rotate": (0, -180, 180),
    "scale": (1, 0.1, 3),
    "stretch": (1, 1, 20),
    "shift": (0, -3, 3),
    "noise": (0, 0, 3),
    "outlier": (0, 0, 100),
    "useless": (0, 0, 2000),
}


@dataclass(frozen=True, eq=False, repr=False)
class Clouds:
    """What `point_clouds` made.

    Attributes:
        x: The original points, (60, 2 + useless).
        y: The changed ones.
        plain: Their plain linear CKA.
        debiased: Their debiased one.
        measure: The name of one more measure, or "cka".
        similarity: That measure; NaN if there are too few points for it.
        notes: What to beware of.
    """

    x: Array
    y: Array
    plain: float
    debiased: float
    measure: str
    similarity: float
    notes: tuple[str, ...]

    def plot(self) -> Figure:
        """The first two dimensions of both clouds, and the measures."""
        return draw(cloud_cards(self))

    def __repr__(self) -> str:
        return f"<Clouds: {', '.join(f'{name} {value:z.3f}' for name, value in _scores(self))}>"

    def _repr_png_(self) -> bytes:
        return draw(cloud_cards(self))._repr_png_()


@known_keywords
def point_clouds(
    *,
    rotate: float = 0,
    scale: float = 1,
    stretch: float = 1,
    shift: float = 0,
    noise: float = 0,
    outlier: float = 0,
    useless: int = 0,
    measure: str = "cka",
    seed: int = 0,
) -> Clouds:
    """A spiral of 60 points with a spread of 1, a changed copy, and how alike the two are.

    >>> round(iw.point_clouds(rotate=30).plain, 6)
    1.0

    Args:
        rotate: Degrees, counter-clockwise.
        scale: A factor for all dimensions.
        stretch: One direction shrinks by this factor against the other.
        shift: Added to the first dimension.
        noise: The standard deviation that is added to each point.
        outlier: How far one point is moved away.
        useless: How many dimensions of unrelated noise each cloud gets, each with a spread of 0.5.
        measure: "svcca", "pwcca" or "procrustes" adds that measure.
    """
    given = (rotate, scale, stretch, shift, noise, outlier, useless)
    for name, value in zip(CHANGES, given, strict=True):
        check_change(name, value)
    random = np.random.default_rng(whole("seed", seed, 0))
    along = np.sqrt(np.linspace(0.02, 1, POINTS))
    x = along[:, None] * np.column_stack([np.cos(11 * along), np.sin(11 * along)])
    x = (x - x.mean(0)) / x.std(0)
    y = x / [1, stretch] + noise * random.normal(size=x.shape)
    y[0] += outlier * np.array([0.6, 0.8])
    cos, sin = np.cos(np.radians(rotate)), np.sin(np.radians(rotate))
    # Drawn dimension by dimension, so that adding some leaves the others as they were.
    extra = 0.5 * random.normal(size=(useless, 2, POINTS)).transpose(1, 2, 0)
    x, y = np.hstack([x, extra[0]]), scale * np.hstack([y @ [[cos, sin], [-sin, cos]], extra[1]])
    y[:, 0] += shift
    scorer = SimilarityScorer(one_of("measure", measure, MEASURES))
    similarity = scorer(*(Representation(side, measure) for side in centered_pair(x, y, 4)))
    found = cka(x, y), cka(x, y, debiased=True)
    return Clouds(read_only(x), read_only(y), *found, measure, similarity, scorer.notes)


def check_change(name: str, value: object) -> float:
    """Refuse a change that is out of its range."""
    _, least, most = CHANGES[name]
    if name == "useless":
        return whole(name, value, 0, int(most))
    if not least <= real(name, value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, but it is {value}.")
    return real(name, value)


def cloud_cards(clouds: Clouds) -> list[Card]:
    """The original points, the changed ones, and their similarity."""
    dimensions = clouds.x.shape[1]
    # The axes grow in steps, so that the original mostly holds still.
    farthest = np.abs(clouds.y[:, :2]).max()
    limit = next((step for step in (4, 8, 16, 40, 100) if farthest < step), 400)
    cards: list[Card] = [
        PointsCard(
            name=title.lower(),
            title=title,
            subtitle=f"2 of {dimensions:,} dimensions" if dimensions > 2 else "Both dimensions",
            help="Each point stands for one image, and has the same color in both clouds. Its "
            "position is its features.",
            linked=True,
            points=points[:, :2],
            limit=limit,
            scale=scales.Scale(scales.POINTS, 0, POINTS),
        )
        for title, points in (("Original", clouds.x), ("Changed", clouds.y))
    ]
    similarity = BarsCard(
        name="scores",
        title="Similarity",
        subtitle="1 is the same, and 0 unrelated",
        help="Plain CKA counts each point's likeness to itself, which fools it when dimensions "
        "outnumber points. The debiased form leaves that out, and can fall below 0. "
        f"{MEASURES[clouds.measure].meaning}.",
        notes=clouds.notes,
        bars=[(name, None if np.isnan(value) else value) for name, value in _scores(clouds)],
    )
    return [*cards, similarity]


def _scores(clouds: Clouds) -> list[tuple[str, float]]:
    scores = [("plain CKA", clouds.plain), ("debiased CKA", clouds.debiased)]
    if clouds.measure != "cka":
        scores.append((MEASURES[clouds.measure].title, clouds.similarity))
    return scores
