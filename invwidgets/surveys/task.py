"""What a worker does for one model."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from invwidgets.analysis.storage import save_findings
from invwidgets.api import analyze
from invwidgets.data.images import ImageSet
from invwidgets.data.loading import load_images
from invwidgets.models.fingerprints import digest, lasting
from invwidgets.repository.portraits import portrait_of
from invwidgets.repository.records import Record
from invwidgets.result import findings_of
from invwidgets.surveys.candidates import Candidate
from invwidgets.transforms.sweep import Sweep

# These change how the work is done, and not its outcome.
_INCIDENTAL = ("cache", "device", "progress")
_GLANCE = 16


@dataclass(frozen=True, eq=False)
class Setting:
    """What all models of a survey share."""

    data: ImageSet | Path  # a path is read by each worker
    sweep: Sweep
    options: dict[str, Any]

    def key(self, images: ImageSet) -> str:
        """The same in every process for the same `images`, sweep and options."""
        pixels: list[object] = []
        if isinstance(images.images, np.ndarray):
            pixels = [lasting(images.images)]
        else:  # Reading every file would take long, so a few stand for all, beside the names.
            for opener in images.images[:: -(-len(images) // _GLANCE)]:
                with suppress(OSError, ValueError):  # An analysis reports or skips it.
                    content = opener()
                    pixels.append(content if isinstance(content, bytes) else content.tobytes())
        labels = images.labels and (images.labels.names, lasting(images.labels.codes))
        options = {name: v for name, v in self.options.items() if name not in _INCIDENTAL}
        sweep = [getattr(self.sweep, field.name) for field in fields(self.sweep)]
        about = (images.names, images.groups, sweep, options)
        return digest(*pixels, labels, lasting(about))


def analyzed(candidate: Candidate, setting: Setting, key: str) -> tuple[Record, bytes]:
    """The model's record, and its whole result as a file's content. It never raises."""
    try:
        data = _read(setting.data, key) if isinstance(setting.data, Path) else setting.data
        result = analyze(candidate.load(), data, setting.sweep, **setting.options)
        findings = findings_of(result)
        findings = replace(
            findings,
            subject=replace(findings.subject, model=candidate.name),
            settings=findings.settings | {"model": candidate.name},
        )
        with tempfile.TemporaryDirectory() as scratch:
            save_findings(findings, Path(scratch) / "result")
            content = (Path(scratch) / "result").read_bytes()
        return Record(candidate.name, portrait_of(findings)), content
    except (Exception, SystemExit) as error:
        return failed(candidate, error), b""


def failed(candidate: Candidate, error: BaseException) -> Record:
    """The record of a model that could not be analyzed."""
    return Record(candidate.name, None, f"{type(error).__name__}: {error}")


@lru_cache(1)
def _read(path: Path, key: str) -> ImageSet:
    """Once for each setting, since a worker may outlive the folder's content."""
    return load_images(path)
