"""Writes the TypeScript types of all messages from the Python ones: `python -m scripts.protocol`.

A test fails while the file is stale, and `npm run check` while the front end disagrees with it.
"""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from invwidgets.views.cards import Card
from invwidgets.views.page import Archive, AuditArchive
from invwidgets.widgets.card_grid import (
    CardGridTraits,
    ChoiceMessage,
    PickMessage,
    StillReply,
    StillRequest,
)
from invwidgets.widgets.download import DownloadMessage, DownloadTraits
from invwidgets.widgets.mirror import MirrorMessage, MirrorTraits
from invwidgets.widgets.uploader import UploadMessage, UploadReply, UploadTraits
from invwidgets.workshop.gallery.model_grid import ModelGridTraits, ModelMessage

PATH = Path(__file__).parents[1] / "frontend" / "src" / "core" / "protocol.ts"

_HEADER = "// Written by `python -m scripts.protocol` from the Python types. Change those instead."
_ROOTS = (
    *(CardGridTraits, PickMessage, StillReply, StillRequest, ModelGridTraits, ModelMessage),
    *(
        MirrorTraits,
        MirrorMessage,
        DownloadTraits,
        DownloadMessage,
        UploadReply,
        UploadTraits,
        Archive,
        AuditArchive,
    ),
)
_UNIONS = {
    "Card": Card.__subclasses__(),
    "ChoiceMessage": get_args(ChoiceMessage),
    "UploadMessage": get_args(UploadMessage),
}
_PRIMITIVES = {str: "string", int: "number", float: "number", bool: "boolean", NoneType: "null"}


def typescript() -> str:
    """The content of the file."""
    interfaces: dict[type, str] = {}

    def name_of(hint: Any) -> str:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return name_of(arguments[1].type)
        if origin is Literal:
            return " | ".join(map(json.dumps, arguments))
        if origin in (Union, UnionType):
            return " | ".join(map(name_of, arguments))
        if origin in (list, Sequence):
            item = name_of(arguments[0])
            return f"({item})[]" if " | " in item else f"{item}[]"
        if origin is tuple:
            return f"[{', '.join(map(name_of, arguments))}]"
        if origin is dict:
            return f"Record<string, {name_of(arguments[1])}>"
        if hint in _PRIMITIVES:
            return _PRIMITIVES[hint]
        if hint is not Card and hint not in interfaces:
            interfaces[hint] = interface(hint)
        return hint.__name__

    def interface(record: type, name: str = "") -> str:
        hints, base = get_type_hints(record, include_extras=True), ""
        if Card in record.__bases__:
            hints, base = {key: hints[key] for key in record.__annotations__}, " extends CardBase"
        summary = inspect.cleandoc(record.__doc__ or "").partition("\n")[0]
        fields = "".join(f"  {key}: {name_of(hint)};\n" for key, hint in hints.items())
        return f"/** {summary} */\nexport interface {name or record.__name__}{base} {{\n{fields}}}"

    base = interface(Card, "CardBase")
    unions = [
        f"export type {name} = {' | '.join(map(name_of, members))};"
        for name, members in _UNIONS.items()
    ]
    for root in _ROOTS:
        name_of(root)
    return "\n\n".join([_HEADER, base, *interfaces.values(), *unions]) + "\n"


if __name__ == "__main__":
    PATH.write_text(typescript(), "utf-8")
