"""Receives files from the browser in pieces, since a large message would drop the connection."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Literal, TypeAlias, TypedDict

import anywidget
import traitlets

from invwidgets.data.columns import Columns
from invwidgets.data.files import archive_tree
from invwidgets.data.images import ImageSet
from invwidgets.data.uploads import data_sets
from invwidgets.views.assets import bundle

MAX_UPLOAD_BYTES = 2 * 10**9


class UploadBegin(TypedDict):
    """Announces the files of an upload, and their total size in bytes."""

    kind: Literal["begin"]
    upload: str  # tells one upload from another
    names: list[str]
    size: int


class UploadPiece(TypedDict):
    """Brings the next bytes of one file, in the message's buffer."""

    kind: Literal["piece"]
    upload: str
    file: int


class UploadEnd(TypedDict):
    """Says that all pieces are sent."""

    kind: Literal["end"]
    upload: str


UploadMessage: TypeAlias = UploadBegin | UploadPiece | UploadEnd


class UploadReply(TypedDict):
    """Answers each message of an upload. Unless it is `ok`, the browser stops."""

    upload: str
    ok: bool


class UploadTraits(TypedDict):
    """What the browser is sent."""

    label: str


class Uploader(anywidget.AnyWidget):
    """A button for one ZIP file or for loose files. frontend/src/upload.ts is the other side.

    Each message is answered before the next is sent. Loose images are collected into a ZIP file,
    so no name from the browser ever becomes a path. The file has no name, and goes when closed.
    """

    _esm = bundle("upload.js")

    label = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        received: Callable[[list[ImageSet]], None],
        failed: Callable[[str], None],
        wanted: Columns | None = None,
        label: str = "Upload images",
    ) -> None:
        self._kept, self._unfinished = ExitStack(), ExitStack()
        super().__init__(label=label)
        self._wanted = wanted or Columns()
        self._received, self._failed = received, failed
        self._upload: str | None = None
        self.on_msg(self._answer)

    def close(self) -> None:
        """Delete the uploaded files."""
        self._discard()
        self._kept.close()
        super().close()

    def _answer(self, _: object, message: UploadMessage, buffers: list[memoryview]) -> None:
        reply: UploadReply = {"upload": message["upload"], "ok": False}
        try:
            if message["kind"] == "begin":
                self._begin(message["upload"], message["names"], message["size"])
            if message["upload"] == self._upload:  # Otherwise another tab has taken over.
                if message["kind"] == "piece":
                    self._write(message["file"], buffers[0] if buffers else memoryview(b""))
                elif message["kind"] == "end":
                    self._end()
                reply["ok"] = True
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            self._discard()
            self._failed(f"The upload failed. {error}")
        finally:
            self.send(reply)

    def _begin(self, upload: str, names: list[str], size: int) -> None:
        self._discard()
        room = min(MAX_UPLOAD_BYTES, shutil.disk_usage(tempfile.gettempdir()).free)
        if size > room:
            raise ValueError(
                f"It has {size / 1e6:,.0f} MB, and the limit here is {room / 1e6:,.0f} MB. Put the "
                "images where the kernel can read them, and pass their path to explore()."
            )
        zipped = any(name.lower().endswith(".zip") for name in names)
        if zipped and len(names) > 1:
            raise ValueError("Choose either one ZIP file or loose files.")
        self._upload, self._names, self._missing, self._current = upload, names, size, -1
        self._file = self._unfinished.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._packing = self._unfinished.enter_context(ExitStack())
        self._archive = (
            None if zipped else self._packing.enter_context(zipfile.ZipFile(self._file, "w"))
        )
        self._target: IO[bytes] = self._file

    def _write(self, file: int, piece: memoryview) -> None:
        self._missing -= piece.nbytes
        if self._missing < 0:
            raise ValueError("A file grew on the way. Choose it again.")
        if self._archive and file != self._current:
            if self._current >= 0:
                self._target.close()
            self._current = file
            self._target = self._packing.enter_context(self._archive.open(self._names[file], "w"))
        self._target.write(piece)

    def _end(self) -> None:
        if self._missing:
            raise ValueError("Part of it did not arrive. Choose it again.")
        self._packing.close()
        name = self._names[0] if len(self._names) == 1 else f"{len(self._names)} uploaded files"
        self._received(data_sets(archive_tree(self._file, name), name, self._wanted))
        self._kept.enter_context(self._unfinished.pop_all())
        self._upload = None

    def _discard(self) -> None:
        self._upload = None
        with suppress(OSError):  # A full disk fails again when the file is flushed.
            self._unfinished.close()
