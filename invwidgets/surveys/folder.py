"""A survey's folder while the survey runs: which results in it can be reused, and adding more."""

import io
import os
import uuid
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from invwidgets.api import load
from invwidgets.features.cache import cache_folder
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.runtime.hashing import digest
from invwidgets.surveys import keys, keys_v1
from invwidgets.surveys.candidates import Candidate
from invwidgets.surveys.inputs import SurveyInputs
from invwidgets.surveys.records import Record, read_records, write_records
from invwidgets.surveys.survey import RECORD_SUFFIX, RESULT_SUFFIX, file_of, record_files

_ARCHIVE = "version-1"


class SurveyFolder:
    """Holds a record and a whole result for each model, all computed from the same inputs.

    Opening it refuses a folder of other inputs. Results with version 1 keys that cannot vouch for
    their photos or code are moved to a subfolder, with a warning, and so are computed again.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        inputs: SurveyInputs,
        candidates: Collection[Candidate],
    ) -> None:
        self._key = inputs.key
        folder = _default_folder(inputs) if path is None else Path(path).expanduser()
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is a file. Name a folder for the survey.")
        folder.mkdir(parents=True, exist_ok=True)
        self.path = check_writable(folder / "record").parent
        self._records: dict[str, Record] = {}
        version_1: dict[str, Record] = {}
        for file in record_files(self.path):
            try:
                (record,), stored_key = read_records(file)
            except ValueError:  # It is damaged, so its model is analyzed again.
                continue
            if _is_version_1(stored_key):
                version_1[record.name] = record
                if inputs.key_v1 not in (None, stored_key):
                    self._refuse("other images, another sweep or other options")
            elif difference := inputs.key.difference(stored_key):
                self._refuse(difference)
            elif inputs.key.code != keys.UNKNOWN:
                self._records[record.name] = record
        if version_1:
            self._take_over(version_1, inputs, candidates)

    def finished(self, name: str) -> Record | None:
        """The record of the model called `name`, if it was analyzed and its result is whole."""
        record = self._records.get(name)
        if record is not None and not record.error:
            with suppress(FileNotFoundError, ValueError):
                load(file_of(self.path, name, RESULT_SUFFIX))
                return record
        return None

    def write(self, record: Record, result: bytes | None = None) -> None:
        """Store a model's `record`, and with it the content of its `result` file if that is new.

        A failure never takes the place of a good result.
        """
        if record.error and self.has_result(record.name):
            return
        record_path = file_of(self.path, record.name, RECORD_SUFFIX)
        content = io.BytesIO()
        write_records(content, [record], str(self._key))
        with atomic_write(record_path) as record_file:
            record_file.write(content.getvalue())
            record_file.flush()
            if result is not None:
                with atomic_write(file_of(self.path, record.name, RESULT_SUFFIX)) as result_file:
                    result_file.write(result)
                    result_file.flush()
                    # The record marks a model as done, so it must never lie beside another's
                    # result. It goes only now that the disk has taken both new files.
                    record_path.unlink(missing_ok=True)
        self._records[record.name] = record

    def has_result(self, name: str) -> bool:
        """Whether the model called `name` has a record without an error, current or not."""
        try:
            (record,), _ = read_records(file_of(self.path, name, RECORD_SUFFIX))
        except (FileNotFoundError, ValueError):
            return False
        return not record.error

    def _refuse(self, difference: str) -> None:
        raise ValueError(
            f"{self.path} holds a survey with {difference}. Go back to what it was run with, or "
            "name another folder."
        )

    def _take_over(
        self, records: dict[str, Record], inputs: SurveyInputs, candidates: Collection[Candidate]
    ) -> None:
        """Keep those of the version 1 `records` that are known to be current; archive the rest."""
        if inputs.key_v1 is None:
            doubtful, cause = list(records), "the sweep's function or preprocess"
        elif not keys_v1.covers_all_images(inputs.images):
            doubtful, cause = list(records), "the photos"
        else:
            doubtful, cause = [], "the models' code"
            for candidate in (each for each in candidates if each.name in records):
                record, key_v1 = records[candidate.name], candidate.key_v1()
                if key_v1 is None:
                    doubtful.append(candidate.name)
                elif key_v1 == record.key:
                    self._records[record.name] = replace(record, key=inputs.key_of(candidate))
        if not doubtful:
            return
        archive = self.path / _ARCHIVE
        if any(file_of(archive, name, RECORD_SUFFIX).exists() for name in doubtful):
            archive = self.path / f"{_ARCHIVE}-{uuid.uuid4().hex[:8]}"
        archive.mkdir(exist_ok=True)
        for name in doubtful:
            for suffix in (RESULT_SUFFIX, RECORD_SUFFIX):
                with suppress(FileNotFoundError):  # A model that failed has no result.
                    file_of(self.path, name, suffix).replace(file_of(archive, name, suffix))
        warnings.warn(
            f"An earlier invwidgets did not record enough to tell whether {cause} changed, so "
            f"{len(doubtful)} of its results are not reused. They are now in {archive}, which "
            "load_survey reads.",
            stacklevel=5,
        )


def _is_version_1(key: str) -> bool:
    return " " not in key


def _default_folder(inputs: SurveyInputs) -> Path:
    """The folder in the cache for these inputs: one of version 1 if that covers them."""
    surveys = cache_folder() / "surveys"
    covered = inputs.key_v1 if keys_v1.covers_all_images(inputs.images) else None
    if covered and (surveys / covered[:16]).is_dir():
        return surveys / covered[:16]
    return surveys / digest(str(inputs.key))[:16]
