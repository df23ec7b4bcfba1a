"""Sentences that carry what kind of remark they are, so that no code has to read their words."""

import warnings
from collections.abc import Iterable
from typing import Literal, Self, TypeAlias, get_args

# "seen" is a note that a model was repaired on the images that it is scored on.
# "enlarged" is one that the images are far smaller than the size that a model is assumed to take.
# "unscored" is one that whole classes are left out.
# In a verdict of method 1, "steady", "unclear" and "changed" are what one signal says by itself.
NoteKind: TypeAlias = Literal[
    "plain",
    "too_few_samples",
    "unvalidated",
    "seen",
    "enlarged",
    "unscored",
    "steady",
    "unclear",
    "changed",
]
NOTE_KINDS: tuple[NoteKind, ...] = get_args(NoteKind)
MISLEADING: tuple[NoteKind, ...] = ("seen", "enlarged")  # these put every score in doubt
BESIDE_THE_ANSWER: tuple[NoteKind, ...] = (*MISLEADING, "unscored")


class Note(str):
    """One of a result's notes or a verdict's reasons. To users it is an ordinary string."""

    kind: NoteKind

    def __new__(cls, text: str, kind: NoteKind = "plain") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def kind_of(text: str) -> NoteKind:
    """The kind of a note. An ordinary string is "plain"."""
    return text.kind if isinstance(text, Note) else "plain"


def warn_of_misleading_scores(notes: Iterable[str]) -> None:
    """Repeat the `MISLEADING` notes as warnings, at the user's call of a public function."""
    for note in notes:
        if kind_of(note) in MISLEADING:
            warnings.warn(note, stacklevel=4)
