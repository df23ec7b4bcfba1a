"""Sentences that carry what kind of remark they are, so that no code has to read their words."""

from typing import Literal, Self, TypeAlias, get_args

# In a verdict of method 1, "steady", "unclear" and "changed" are what one signal says by itself.
NoteKind: TypeAlias = Literal[
    "plain", "too_few_samples", "unvalidated", "steady", "unclear", "changed"
]
NOTE_KINDS: tuple[NoteKind, ...] = get_args(NoteKind)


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
