"""Reads the notes, reasons and head of a saved result or survey.

Files of release 0.1.0 state the kind of each only through its English wording. That wording is
frozen here, and nowhere else may a sentence be read as a flag.
"""

from collections.abc import Sequence
from typing import Any

from invwidgets.analysis.predictions import HEAD_KINDS, HeadKind
from invwidgets.notes import NOTE_KINDS, Note, NoteKind

_KINDS_BY_OPENING: dict[str, NoteKind] = {
    "Too few samples for": "too_few_samples",
    "Outside what was validated": "unvalidated",
    "Steady: ": "steady",
    "Unclear: ": "unclear",
    "Changed: ": "changed",
}
_HEADS_BY_SOURCE: dict[str, HeadKind] = {
    "the model's own head": "own",
    "a sparse layer standing in for the head (held-out images)": "sparse",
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


def read_head_kind(source: str, kind: Any) -> HeadKind:
    """The stored `kind` of a head, or for an older file the kind that its `source` describes."""
    if kind is None:
        return _HEADS_BY_SOURCE.get(source, "given")
    return HEAD_KINDS[HEAD_KINDS.index(kind)]


def _kind_by_opening(sentence: str) -> NoteKind:
    for opening, kind in _KINDS_BY_OPENING.items():
        if sentence.startswith(opening):
            return kind
    return "plain"
