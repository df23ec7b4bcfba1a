"""A survey's folder while the survey runs: which results in it can be reused, and adding more."""

import io
import os
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

from invwidgets.api import load
from invwidgets.features.cache import cache_folder
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.runtime.hashing import digest
from invwidgets.surveys.inputs import SurveyInputs
from invwidgets.surveys.records import Record, read_records, write_records
from invwidgets.surveys.survey import RECORD_SUFFIX, RESULT_SUFFIX, file_of, record_files


class SurveyFolder:
    """Holds a record and a whole result for each model, all computed from the same inputs.

    Opening it refuses a folder of other inputs. Results with an older kind of key are moved to a
    subfolder, with a warning, and so are computed again.
    """

    def __init__(self, path: str | os.PathLike[str] | None, inputs: SurveyInputs) -> None:
        self._key = inputs.key
        folder = Path(path or cache_folder() / "surveys" / digest(inputs.key)[:16]).expanduser()
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is a file. Name a folder for the survey.")
        folder.mkdir(parents=True, exist_ok=True)
        self.path = check_writable(folder / "record").parent
        self._records: dict[str, Record] = {}
        older: dict[str, list[str]] = {}  # the names of the models, by their keys' version
        for file in record_files(self.path):
            try:
                (record,), stored_key = read_records(file)
            except ValueError:  # It is damaged, so its model is analyzed again.
                continue
            version = stored_key.partition(" ")[0] if " " in stored_key else "1"
            if version in ("1", "2"):
                older.setdefault(version, []).append(record.name)
            elif difference := inputs.difference(stored_key):
                raise ValueError(
                    f"{self.path} holds a survey with {difference}. Go back to what it was run "
                    "with, or name another folder."
                )
            else:
                self._records[record.name] = record
        for version, names in older.items():
            self._set_aside(f"version-{version}", names)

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
        write_records(content, [record], self._key)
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

    def _set_aside(self, subfolder: str, names: list[str]) -> None:
        archive = self.path / subfolder
        if any(file_of(archive, name, RECORD_SUFFIX).exists() for name in names):
            archive = self.path / f"{subfolder}-{uuid.uuid4().hex[:8]}"
        archive.mkdir(exist_ok=True)
        for name in names:
            for suffix in (RESULT_SUFFIX, RECORD_SUFFIX):
                with suppress(FileNotFoundError):  # A model that failed has no result.
                    file_of(self.path, name, suffix).replace(file_of(archive, name, suffix))
        warnings.warn(
            f"An earlier invwidgets wrote {len(names)} of this folder's results, so they are not "
            f"reused. They are now in {archive}, which load_survey reads.",
            stacklevel=5,
        )
