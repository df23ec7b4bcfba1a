"""Reads the notes and reasons of a saved result or survey.

Files of release 0.1.0 state the kind of each only through its English wording. That wording is
frozen here. Only the readers of such files may read a sentence as a flag.
"""

from collections.abc import Sequence
from typing import Any

from invwidgets.notes import NOTE_KINDS, Note, NoteKind

_KINDS_BY_OPENING: dict[str, NoteKind] = {
    "Too few samples for": "too_few_samples",
    "Outside what was validated": "unvalidated",
    "Steady: ": "steady",
    "Unclear: ": "unclear",
    "Changed: ": "changed",
}


def read_notes(texts: Sequence[Any], kinds: Sequence[Any] | None) -> tuple[Note, ...]:
    """Stored sentences with their `kinds`, which an older file lacks."""
    sentences = [str(text) for text in texts]
    if kinds is None:
        kinds = [_kind_by_opening(sentence) for sentence in sentences]
    # A later release may add kinds, and its sentences still read well as plain ones.
    return tuple(
        Note(sentence, kind if kind in NOTE_KINDS else "plain")
        for sentence, kind in zip(sentences, kinds, strict=True)
    )


def _kind_by_opening(sentence: str) -> NoteKind:
    for opening, kind in _KINDS_BY_OPENING.items():
        if sentence.startswith(opening):
            return kind
    return "plain"
