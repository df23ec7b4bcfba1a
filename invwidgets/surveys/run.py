"""`survey`."""

from __future__ import annotations

import inspect
import os
import tempfile
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from invwidgets.analysis.storage import save_findings
from invwidgets.api import analyze
from invwidgets.data.dataset import ImageSet
from invwidgets.data.frame import check_size
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import order_of, take
from invwidgets.features.cache import cache_folder
from invwidgets.options import ExtractionOptions, FitOptions, select
from invwidgets.result import findings_of
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.runtime.hashing import digest, stable_repr
from invwidgets.surveys.candidates import Candidate, candidates, checked_metadata
from invwidgets.surveys.records import Record, read_records, write_records
from invwidgets.surveys.summaries import summarize
from invwidgets.surveys.survey import RECORD, RESULT, Survey, file_of, record_files
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import passes_options_to, whole


@passes_options_to(analyze)
def survey(
    models: Any,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    architecture: Any = None,
    metadata: Any = None,
    folder: str | os.PathLike[str] | None = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Survey:
    """Analyze many models on Dask. The other options are those of `analyze`.

    Each result is written as it arrives. Run again, the survey analyzes only the models that are
    new, have changed or had failed. A model that fails is recorded, and the rest go on.

    Args:
        models: A list, a dict from names to models, or a folder of files. Each is what `analyze`
            takes, "FILE.py:NAME", an exported file, or with `architecture` a file of weights.
        architecture: What files of weights are loaded into: a name such as "timm:resnet18",
            "FILE.py:NAME", a module, or a function that builds one.
        metadata: A dict of values for each name, or a data frame with a row for each.
        folder: Where to keep the results. None takes one in the cache.
        client: A Dask client or cluster, or a scheduler's address. Its workers need invwidgets,
            and must see any files by the same paths. None starts workers here.
        workers: How many to start here. None takes one for each core.
    """
    found = {each.name: each for each in candidates(models, architecture)}
    described = checked_metadata({} if metadata is None else metadata, list(found))
    if workers is not None and whole("workers", workers, 1) and client is not None:
        raise ValueError("workers= starts workers here, and client= has its own. Give only one.")
    setting, key = _setting(data, rotation() if sweep is None else check_sweep(sweep), options)
    home = _home(folder, key)

    records: dict[str, Record] = {}
    contents = {name: candidate.key() for name, candidate in found.items()}

    def keep(record: Record) -> None:
        about = described.get(record.name, record.metadata)
        records[record.name] = record = replace(record, metadata=about, key=contents[record.name])
        write_records(file_of(home, record.name, RECORD), [record], key)

    for name in found:
        old = _stored(home, name)
        if old and old.summary and old.key == contents[name]:
            records[name] = old
            if described.get(name, old.metadata) != old.metadata:
                keep(old)
    tasks = {
        f"invwidgets-{digest(key, name, contents[name])[:32]}": candidate
        for name, candidate in found.items()
        if name not in records
    }
    if tasks:
        from invwidgets.surveys.cluster import completed, connected

        counts = {"total": len(found), "initial": len(records), "disable": not progress}
        with (
            tqdm(desc="survey", unit=" models", leave=False, smoothing=0, **counts) as bar,
            connected(client, workers, len(tasks)) as dask,
            closing(completed(dask, analyzed, tasks, setting, f"setting-{key[:32]}")) as answers,
        ):
            for task, answer in answers:
                if isinstance(answer, BaseException):  # It brought down its workers, say.
                    answer = failed(tasks[task], answer), b""
                record, content = answer
                if content:  # First, since the record is what marks a model as done.
                    with atomic_write(file_of(home, record.name, RESULT)) as file:
                        file.write(content)
                keep(record)
                bar.update()
    outcome = Survey((records[name] for name in found), home)
    if failures := outcome.failures:
        name, error = next(iter(failures.items()))
        warnings.warn(
            f"{len(failures)} of {len(found)} models failed. The first is {name}: {error}",
            stacklevel=3,
        )
    return outcome


def _setting(data: Any, sweep: Sweep, given: dict[str, Any]) -> tuple[SurveyInputs, str]:
    """Refuse here what would fail for every model."""
    if "model" in given:
        raise TypeError("survey() takes models=, not model=.")
    parameters = inspect.signature(analyze).parameters.values()
    options = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    options |= {"cache": False} | given | {"progress": False}
    options["size"] = check_size(options["size"])
    select(ExtractionOptions, options)
    fitting = select(FitOptions, options)
    images = load_images(data, options["layout"])
    order = order_of(images, options["groups"], fitting.holdout, fitting.seed)
    count = len(order) if options["samples"] is None else options["samples"]
    take(order, images.labels, count, fitting.holdout)
    path = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
    setting = SurveyInputs(path or images, sweep, options)
    return setting, setting.key(images)


def _home(folder: str | os.PathLike[str] | None, key: str) -> Path:
    home = cache_folder() / "surveys" / key[:16] if folder is None else Path(folder).expanduser()
    if home.is_file():
        raise NotADirectoryError(f"{home} is a file. Name a folder for the survey.")
    home.mkdir(parents=True, exist_ok=True)
    check_writable(home / "record")
    for file in record_files(home):
        try:
            theirs = read_records(file)[1]
        except ValueError:
            continue
        if theirs != key:
            raise ValueError(
                f"{home} holds a survey with other images, another sweep or other options. Go "
                "back to those, or name another folder."
            )
        break
    return home.resolve()


def _stored(home: Path, name: str) -> Record | None:
    """A model's record, if it is whole and has its result. Anything else is done again."""
    try:
        (record,), _ = read_records(file_of(home, name, RECORD))
    except (FileNotFoundError, ValueError):
        return None
    return record if file_of(home, name, RESULT).exists() else None


# These change how the work is done, and not its outcome.
_INCIDENTAL = ("cache", "device", "progress")
_GLANCE = 16


@dataclass(frozen=True, eq=False)
class SurveyInputs:
    """What all models of a survey share."""

    data: ImageSet | Path  # a path is read by each worker
    sweep: Sweep
    options: dict[str, Any]

    def key(self, images: ImageSet) -> str:
        """The same in every process for the same `images`, sweep and options."""
        pixels: list[object] = []
        if isinstance(images.images, np.ndarray):
            pixels = [stable_repr(images.images)]
        else:  # Reading every file would take long, so a few stand for all, beside the names.
            for opener in images.images[:: -(-len(images) // _GLANCE)]:
                with suppress(OSError, ValueError):  # An analysis reports or skips it.
                    content = opener()
                    pixels.append(content if isinstance(content, bytes) else content.tobytes())
        labels = images.labels and (images.labels.names, stable_repr(images.labels.codes))
        options = {name: v for name, v in self.options.items() if name not in _INCIDENTAL}
        sweep = [getattr(self.sweep, field.name) for field in fields(self.sweep)]
        about = (images.names, images.groups, sweep, options)
        return digest(*pixels, labels, stable_repr(about))


def analyzed(candidate: Candidate, setting: SurveyInputs, key: str) -> tuple[Record, bytes]:
    """The model's record, and its whole result as a file's content. It never raises."""
    try:
        data = _read(setting.data, key) if isinstance(setting.data, Path) else setting.data
        result = analyze(candidate.load(), data, setting.sweep, **setting.options)
        findings = findings_of(result)
        findings = replace(
            findings,
            info=replace(findings.info, model=candidate.name),
            settings=findings.settings | {"model": candidate.name},
        )
        with tempfile.TemporaryDirectory() as scratch:
            save_findings(findings, Path(scratch) / "result")
            content = (Path(scratch) / "result").read_bytes()
        return Record(candidate.name, summarize(findings)), content
    except (Exception, SystemExit) as error:
        return failed(candidate, error), b""


def failed(candidate: Candidate, error: BaseException) -> Record:
    """The record of a model that could not be analyzed."""
    return Record(candidate.name, None, f"{type(error).__name__}: {error}")


@lru_cache(1)
def _read(path: Path, key: str) -> ImageSet:
    """Once for each setting, since a worker may outlive the folder's content."""
    return load_images(path)
