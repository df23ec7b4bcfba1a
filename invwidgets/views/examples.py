"""The cards of a task's own pictures: what the model gets, and the images that lose the most."""

from collections.abc import Sequence
from typing import Any

from invwidgets.scores.findings import Example, PreviewFindings
from invwidgets.views.cards import Picture, PictureGroup, PicturesCard

PREVIEW_TITLE = "What the model gets"

_CAPTION_LETTERS = 18


def preview_card(
    preview: PreviewFindings | None, lines: Sequence[str], **common: Any
) -> PicturesCard:
    """A few images with their targets and answers, above some `lines` and the class mapping."""
    examples = preview.examples if preview else ()
    return PicturesCard(
        **{"name": "preview", "title": PREVIEW_TITLE, **common},
        help="Each column is one untransformed image as the model gets it, under its target or its "
        "name. A wrong answer is underlined. If the pictures, the targets or the answers are not "
        "what you expect, mend that first, since every other number rests on it.",
        **example_fields(examples, [_shortened(each.name) for each in examples], False),
        notes=[line for line in (*lines, preview.mapping if preview else "") if line],
    )


def example_fields(
    examples: Sequence[Example], columns: Sequence[str], are_files: bool = True
) -> dict[str, Any]:
    """The fields of a `PicturesCard` that has a column for each of the `examples`.

    Unless they `are_files`, their names are their targets.
    """
    shown = {entry for each in examples for picture in each.pictures for entry in picture.legend}
    return {
        "groups": _picture_groups(examples, are_files),
        "columns": columns,
        "legend": sorted(shown),
    }


def _picture_groups(examples: Sequence[Example], are_files: bool) -> list[PictureGroup]:
    """A row for each kind of picture."""
    return [
        PictureGroup(
            title=pictures[0].title,
            pictures=[
                Picture(
                    url=each.url,
                    description=f"{example.name}, {each.title}",
                    caption="\n".join(map(_shortened, each.caption.split("\n"))),
                    marked=each.wrong,
                    item=example.name * are_files,
                    step=example.step,
                )
                for example, each in zip(examples, pictures, strict=True)
            ],
        )
        for pictures in zip(*(example.pictures for example in examples), strict=True)
    ]


def _shortened(caption: str) -> str:
    if len(caption) <= _CAPTION_LETTERS:
        return caption
    half = _CAPTION_LETTERS // 2
    return f"{caption[: half - 1]}…{caption[-half:]}"
