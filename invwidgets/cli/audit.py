"""The command `invwidgets audit`, which checks one model under a suite of transforms."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from invwidgets.cli import shared
from invwidgets.cli.terminal import print_line
from invwidgets.runtime import container
from invwidgets.runtime.files import atomic_write
from invwidgets.transforms.builtin import SWEEPS, camera


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets audit` to `parser`."""
    shared.add_model_arguments(parser, fits=False, one_sweep=False)
    names = list(dict.fromkeys([*(sweep.name for sweep in camera()), *SWEEPS]))
    suite = parser.add_argument_group("suite; by default camera()")
    add = suite.add_mutually_exclusive_group().add_argument
    add("--transforms", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    add("--sweeps", metavar="FILE.py:NAME", help="a list or a dict of your own sweeps")
    add = parser.add_argument_group("baseline").add_argument
    add("--baseline", metavar="MODEL", help="as MODEL, or an audit that --out has written")
    add(
        "--baseline-checkpoint", type=Path, metavar="FILE", help="weights for it, or else for MODEL"
    )
    add("--baseline-name", metavar="NAME", help="as --name")
    add = shared.add_check_arguments(parser)
    add("--out", metavar="FILE", help="save the audit")
    add("--html", metavar="FILE", help="write a page for a reviewer")
    add("--markdown", nargs="?", const="-", metavar="FILE", help="write Markdown, or else print it")


def run(options: argparse.Namespace) -> int:
    """Audit the model, print the answer, and return the exit status."""
    if options.json and options.markdown == "-":
        raise ValueError("--json and --markdown cannot both print. Give --markdown a file.")
    models = [options.model, options.checkpoint, options.baseline, options.baseline_checkpoint]
    shared.check_outputs(options, ["out", "html", "markdown"], [*models, options.sweeps])

    from invwidgets.audits import reports
    from invwidgets.audits.api import audit
    from invwidgets.audits.result import Audit
    from invwidgets.models.loading import load_model

    def markdown_of(answer: Audit) -> str:
        return shared.with_flags(reports.as_markdown(answer._findings, answer._answers), options)

    def text_of(answer: Audit) -> str:
        if options.json:
            found = reports.as_json(answer._findings, answer._answers)
            return json.dumps(found, indent=2, allow_nan=False)
        is_markdown = options.markdown == "-"
        return markdown_of(answer) if is_markdown else shared.with_flags(str(answer), options)

    with shared.printing_if_interrupted(text_of):
        sweeps, data, baseline = _suite(options), shared.data_of(options), _baseline(options)
        model, keywords = load_model(options.model, options.checkpoint), shared.keywords_of(options)
        keywords |= {"time_limit": options.time_limit, **_names(options)}
        answer = audit(model, data, sweeps, baseline, **keywords)
    # The answer comes first, so that a failed write cannot lose it.
    print_line(text_of(answer), sys.stdout)
    if options.out:
        answer.save(options.out)
    if options.html:
        answer.to_html(options.html)
    if options.markdown not in (None, "-"):
        with atomic_write(options.markdown) as file:
            file.write(f"{markdown_of(answer)}\n".encode(errors="backslashreplace"))
    return shared.STATUS[answer.label]


def _suite(options: argparse.Namespace) -> Any:
    """The sweeps. One that is named has the camera's range, or else its own default."""
    from invwidgets.models.loading import imported

    if options.sweeps:
        return imported(options.sweeps)
    usual = {name: make() for name, make in SWEEPS.items()} | {s.name: s for s in camera()}
    return options.transforms and [usual[name] for name in options.transforms]


def _names(options: argparse.Namespace) -> dict[str, str | None]:
    ours, theirs, baseline = options.checkpoint, options.baseline_checkpoint, options.baseline
    other = None
    if (baseline or theirs) and not (baseline and container.is_container(baseline)):
        other = shared.name_of(baseline or options.model, theirs, ours)
    name = options.name or shared.name_of(options.model, ours, theirs)
    return {"name": name, "baseline_name": options.baseline_name or other}


def _baseline(options: argparse.Namespace) -> Any:
    from invwidgets.models.loading import load_model

    if options.baseline and container.is_container(options.baseline):
        if options.baseline_checkpoint:
            raise ValueError("The baseline is a saved audit. Leave out --baseline-checkpoint.")
        return options.baseline
    if options.baseline or options.baseline_checkpoint:
        return load_model(options.baseline or options.model, options.baseline_checkpoint)
    return None
