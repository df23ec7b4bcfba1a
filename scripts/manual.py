"""Writes docs/api.md from the docstrings, and builds the manual as a site in build/site."""

import inspect
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import invwidgets as iw
from invwidgets.analysis.diagnosis import Diagnosis
from invwidgets.audits.result import Audit
from invwidgets.checks.preview import Preview
from invwidgets.checks.result import ModelCheck
from invwidgets.metrics.behavior import Behavior
from invwidgets.metrics.verdict import Verdict
from invwidgets.options import FitOptions, StudyOptions
from invwidgets.repairs.result import Repair
from invwidgets.scores.answer import Check
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.workshop.ratings.ratings import Ratings

ROOT = Path(__file__).parents[1]

_OPENING = """# API

This page is generated from the docstrings, which `help()` shows too. The names are those after
`import invwidgets as iw`, and the examples also take `import numpy as np`. Bad input raises
`ValueError`, `TypeError` or `OSError`. `invwidgets --help` lists the commands and their flags.

An array's shape is given in brackets: τ is the number of values in a sweep, k the number of layers
in a path, n the number of images, and d the number of features.

## Options

Every function that takes a model and data takes these as `**options`. `repair` takes those again
that the result does not record, such as `preprocess`. The views of layers score nothing, so the
task does not change them.
"""
_GROUPS = {
    "Does it hold?": "preview check audit testing.assert_within testing.assert_invariant",
    "Why not, and what cures it?": "analyze analyze_features load repair rank_features",
    "Widgets": "explore_audit explore explore_repair explore_pair gallery rating_study playground",
    "Models": "from_numpy builtin_models repository_model",
    "Tasks": " ".join(f"tasks.{name}" for name in iw.tasks.NAMES.values()),
    "Sweeps": f"Sweep camera conditions {' '.join(SWEEPS)}",
    "Similarity": "cka svcca pwcca procrustes cka_interval cka_test StreamingCKA depth_profile "
    "compare_models point_clouds testing.check_similarity",
    "Sparse layers": "sparse_path SparseLinearClassifier",
    "Many models": "survey load_survey Survey load_ratings",
}
_ANSWERS = (
    Preview,
    Check,
    ModelCheck,
    Audit,
    iw.Result,
    Behavior,
    Diagnosis,
    Verdict,
    Repair,
    Ratings,
)
_SHARED = {*inspect.signature(StudyOptions).parameters, *inspect.signature(FitOptions).parameters}


def reference() -> str:
    """The text of docs/api.md."""
    parts = [_OPENING, _entries(inspect.getdoc(StudyOptions) or "", set())]
    parts += ["An analysis also takes these.", _entries(inspect.getdoc(FitOptions) or "", {"seed"})]
    for title, names in _GROUPS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += _described(f"iw.{name}", attrgetter(name)(iw))
    parts.append("## What the calls return")
    for kind in _ANSWERS:
        parts += _described(kind.__name__, kind)
    return "\n\n".join(filter(None, (each.strip() for each in parts))) + "\n"


def _described(name: str, thing: Any) -> Iterator[str]:
    text, yields_answer = inspect.getdoc(thing) or "", thing in (*_ANSWERS, iw.Survey)
    takes_options = "cache_key" in inspect.signature(thing).parameters
    shared = _SHARED if takes_options else set()
    yield f"### {name}"
    if not yields_answer:
        yield f"`{name}({_arguments(thing, shared)})`"
    prose = re.split(r"\n(?:Args|Attributes):", text)[0]
    yield re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", prose)
    yield _entries(text, shared)
    if inspect.isclass(thing) and not name.startswith("iw.tasks."):
        yield "\n".join(_members(thing))


def _arguments(thing: Any, shared: set[str]) -> str:
    kept = [
        each.replace(annotation=each.empty)
        for name, each in inspect.signature(thing).parameters.items()
        if name != "self" and not (name in shared and each.kind == each.KEYWORD_ONLY)
    ]
    return str(inspect.Signature(kept))[1:-1] + ", **options" * bool(shared)


def _entries(text: str, left_out: set[str]) -> str:
    """What a docstring lists under Args and Attributes."""
    lines = []
    for names, meaning in re.findall(r"(?m)^    ([\w, *]+): (.*(?:\n {8}.*)*)", text):
        if names not in left_out:
            lines.append(f"- `{names.replace(', ', '`, `')}`: {' '.join(meaning.split())}")
    return "\n".join(lines)


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        is_call = inspect.isroutine(found := getattr(kind, name, None)) and callable(found)
        if name[0] != "_" and (is_call or isinstance(member, property | cached_property)):
            text = re.split(r"\n(?:Args|Attributes):", inspect.getdoc(found) or "")[0]
            call = f"({_arguments(found, set())})" if is_call else ""
            yield f"- `{name}{call}`: {' '.join(text.split())}"
            if entries := _entries(inspect.getdoc(found) or "", set()):
                yield "\n".join(f"    {line}" for line in entries.splitlines())


def build_site(folder: Path) -> None:
    """Build the site in `folder`/site. A broken link is an error."""
    shutil.rmtree(pages := folder / "pages", ignore_errors=True)
    shutil.copytree(ROOT / "docs", pages / "docs")
    (pages / "benchmarks").mkdir()
    for name in ("README.md", "CHANGELOG.md", "LICENSE", "benchmarks/README.md"):
        shutil.copyfile(ROOT / name, pages / name)
    shutil.copyfile(ROOT / "mkdocs.yml", folder / "mkdocs.yml")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict"], cwd=folder, check=True)


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(reference(), "utf-8")
    build_site(ROOT / "build")
