"""The files in a survey's folder that say how each model fared in a run. The last one counts."""

import json
import re
from pathlib import Path
from typing import Literal, TypeAlias, cast, get_args

from invwidgets.runtime.container import check_format
from invwidgets.runtime.files import atomic_write
from invwidgets.validation import one_of

FORMAT, VERSION = "invwidgets survey run", 1

# "unfinished" is a model that an interrupted run never got to, and "left out" one that it lacked.
RunState: TypeAlias = Literal["done", "failed", "unfinished", "left out"]


def checked_state(state: object) -> RunState:
    """`state`, if it is one."""
    return cast(RunState, one_of("state", state, get_args(RunState)))


def next_run_file(folder: Path) -> Path:
    """The file for a new run. Each run has its own, so that two at once do not mix."""
    return folder / f"survey-run-{max(_run_numbers(folder), default=0) + 1}.json"


def write_run(path: Path, states: dict[str, RunState]) -> None:
    """Store the state of each model of a run, by its name."""
    with atomic_write(path) as file:
        file.write(json.dumps({"format": FORMAT, "version": VERSION, "models": states}).encode())


def read_last_run(folder: Path) -> dict[str, RunState] | None:
    """The state of each model of the last run in `folder`; None if no run has recorded that."""
    numbers = _run_numbers(folder)
    if not numbers:
        return None
    path = folder / f"survey-run-{max(numbers)}.json"
    damaged = ValueError(f"{path} is damaged. Run the survey again, or delete it.")
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        raise damaged from None
    check_format(stored, path, FORMAT, VERSION, damaged)
    try:
        return {name: checked_state(each) for name, each in stored["models"].items()}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise damaged from None


def _run_numbers(folder: Path) -> list[int]:
    names = (
        re.fullmatch(r"survey-run-([1-9][0-9]*)\.json", path.name) for path in folder.iterdir()
    )
    return [int(name[1]) for name in names if name]
