"""The cards of one image: what each model sees and answers, and its score along the sweep."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from invwidgets.modalities.previews import data_url
from invwidgets.scores.one_image import Seen
from invwidgets.tasks.base import ExamplePicture
from invwidgets.transforms.axis import Axis
from invwidgets.views.cards import (
    BarsCard,
    Card,
    CurvesCard,
    Picture,
    PictureGroup,
    PicturesCard,
    Steps,
)


class Answers(NamedTuple):
    """One model's, for one image."""

    model: str
    seen: Mapping[int, Seen]  # by step, as far as they are known
    score_name: str
    has_targets: bool


def image_cards(name: str, axis: Axis, step: int, models: Sequence[Answers]) -> list[Card]:
    """Those of the image of that `name` at one `step`, which all `models` must have seen."""
    label, now = axis.value_labels[step], [each.seen[step].shown for each in models]
    is_drawn = any(each.picture.legend for each in now) or not (now[0].bars or now[0].neighbors)
    pictured = list(zip(models, now, strict=True))[: len(models) if is_drawn else 1]
    cards: list[Card] = [
        PicturesCard(
            name="image",
            title=name,
            subtitle=f"{axis.name} at {label}" if axis.has_range else label,
            help="The image as the model gets it at this value, with any mask or boxes that the "
            "model gives.",
            groups=[
                PictureGroup(
                    title="", pictures=[_picture(shown.picture, name) for _, shown in pictured]
                )
            ],
            columns=[each.model * (len(pictured) > 1) for each, _ in pictured],
            legend=list(dict.fromkeys(entry for each in now for entry in each.picture.legend)),
            span=1.3 * len(pictured),
        )
    ]
    for number, (each, shown) in enumerate(zip(models, now, strict=True)):
        common = {"name": f"answer {number}", "title": each.model}
        if shown.bars:
            cards.append(
                BarsCard(
                    **common,  # type: ignore[arg-type]
                    subtitle="Its best classes",
                    help="The model's probability of each class. ✓ marks the right ones.",
                    bars=shown.bars,
                )
            )
        elif shown.neighbors:
            pictures = [_picture(one, "a neighbor") for one in shown.neighbors]
            cards.append(
                PicturesCard(
                    **common,  # type: ignore[arg-type]
                    subtitle="The nearest in the gallery, with their cosines",
                    help="The untransformed images whose embeddings are the most like this one's.",
                    groups=[PictureGroup(title="", pictures=pictures)],
                    columns=[""] * len(pictures),
                    span=1.3,
                )
            )
    return [*cards, _curve_card(axis, step, models)]


def _curve_card(axis: Axis, step: int, models: Sequence[Answers]) -> Card:
    first, steps = models[0], range(len(axis.values))
    curves = [[e.seen[at].score if at in e.seen else np.nan for at in steps] for e in models]
    names = [each.model for each in models]
    if len(models) == 1:
        names = ["its score"]
        if strength := first.seen[step].shown.strength:
            known = {at: each.shown.strength for at, each in first.seen.items()}
            curves.append([(known.get(at) or ("", np.nan))[1] for at in steps])
            names.append(strength[0])
    against = "" if first.has_targets else ", against its untransformed answer"
    return CurvesCard(
        name="score",
        title="Along the sweep",
        subtitle=f"This image's {first.score_name}{against}",
        help="The score that this image adds to a check, at each value. Click to go to a value.",
        curves=[np.array(each)[:, None] for each in curves],
        names=names,
        steps=Steps.of(axis),
        label="percent",
        step=step,
        pending=[at for at in steps if any(at not in each.seen for each in models)],
        linked=True,
    )


def _picture(picture: ExamplePicture, description: str) -> Picture:
    url = data_url(picture.content)
    return Picture(url=url, description=description, caption=picture.caption, marked=picture.wrong)
