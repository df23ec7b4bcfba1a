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
from invwidgets import lessons
from invwidgets.analysis.diagnosis import Diagnosis
from invwidgets.audits.result import Audit
from invwidgets.checks.preview import Preview
from invwidgets.checks.result import ModelCheck
from invwidgets.layerwise.comparisons import Comparison, DepthProfile
from invwidgets.metrics.behavior import Behavior
from invwidgets.metrics.verdict import Verdict
from invwidgets.options import CheckOptions, FitOptions, StudyOptions
from invwidgets.repairs.result import Repair
from invwidgets.scores.answer import Check
from invwidgets.sparse.path import SparsePath
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.widgets.base import BaseWidget
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.pair import Pair
from invwidgets.widgets.repair import Repairer
from invwidgets.widgets.traits import Trait
from invwidgets.widgets.workbench.widget import Workbench
from invwidgets.workshop.demos.point_clouds import Clouds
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
LESSONS = ("stand_ins", "check")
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
    DepthProfile,
    Comparison,
    Clouds,
    SparsePath,
    Ratings,
    Workbench,
    Explorer,
    Repairer,
    Pair,
)
_OPTIONS = {
    StudyOptions: "",
    CheckOptions: "A check and an audit also take these.",
    FitOptions: "An analysis also takes these.",
}


def reference() -> str:
    """The text of docs/api.md."""
    parts, listed = [_OPENING], set[str]()
    for options, opening in _OPTIONS.items():
        parts += [opening, _entries(inspect.getdoc(options) or "", listed)]
        listed |= inspect.signature(options).parameters.keys()
    for title, names in _GROUPS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += _described(f"iw.{name}", attrgetter(name)(iw))
    parts.append("## Lessons\n\nThese need `from invwidgets import lessons`.")
    for name in LESSONS:
        parts += _described(f"lessons.{name}", getattr(lessons, name))
    parts.append("## What the calls return")
    for kind in _ANSWERS:
        parts += _described(kind.__name__, kind)
    return "\n\n".join(filter(None, (each.strip() for each in parts))) + "\n"


def _described(name: str, thing: Any) -> Iterator[str]:
    text, shared = inspect.getdoc(thing) or "", _options_of(thing)
    yield f"### {name}"
    if thing not in (*_ANSWERS, iw.Survey):
        yield f"`{name}({_arguments(thing, shared)})`"
    yield re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", _prose(text))
    yield _entries(text, shared)
    if inspect.isclass(thing) and not name.startswith("iw.tasks."):
        yield "\n".join(_members(thing))


def _options_of(thing: Any) -> set[str]:
    """Those of its keywords that the section on options describes."""
    parameters = inspect.signature(thing).parameters
    keywords = {name for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY}
    groups = (inspect.signature(options).parameters.keys() for options in _OPTIONS)
    taken = (group for group in groups if group <= parameters.keys() and "cache_key" in parameters)
    return keywords & set().union(*taken)


def _prose(text: str) -> str:
    return re.split(r"\n(?:Args|Attributes):", text)[0]


def _arguments(thing: Any, shared: set[str]) -> str:
    kept = [
        each.replace(annotation=each.empty)
        for name, each in inspect.signature(thing).parameters.items()
        if name not in ("self", *shared)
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
    """Its traits, and then its methods and properties. A widget's include those of our bases."""
    bases = kind.__mro__ if issubclass(kind, BaseWidget) else [kind]
    members = {
        name: inspect.getattr_static(kind, name)
        for base in bases
        if base.__module__.startswith("invwidgets")
        for name in vars(base)
        if name[0] != "_" and not name.endswith("_request")  # scikit-learn adds those.
    }
    yield from (f"- `{name}`: {it.help}" for name, it in members.items() if isinstance(it, Trait))
    for name, member in members.items():
        is_call = inspect.isroutine(found := getattr(kind, name, None)) and callable(found)
        if is_call or isinstance(member, property | cached_property):
            text = inspect.getdoc(found) or ""
            call = f"({_arguments(found, set())})" if is_call else ""
            yield f"- `{name}{call}`: {' '.join(_prose(text).split())}"
            yield from (f"    {line}" for line in _entries(text, set()).splitlines())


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
