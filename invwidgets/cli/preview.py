"""The command `invwidgets preview`, which shows what a model gets and answers."""

import argparse
import sys
from contextlib import redirect_stdout

from invwidgets.cli import shared
from invwidgets.cli.terminal import print_line
from invwidgets.options import StudyOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets preview` to `parser`."""
    shared.add_model_arguments(parser, fits=False, one_sweep=False)
    parser.epilog = "Exit status: 0 if no problem is found, 1 if one is, 2 on any error."
    parser.add_argument("--html", metavar="FILE", help="write a page with the pictures")
    parser.set_defaults(quiet=True)


def run(options: argparse.Namespace) -> int:
    """Print the preview, and return the exit status."""
    shared.check_outputs(options, ["html"], [options.model, options.checkpoint])

    from invwidgets.checks.preview import preview
    from invwidgets.models.loading import load_model

    with redirect_stdout(sys.stderr):  # What a model prints must not mix with the answer.
        keywords = shared.keywords_of(options, (StudyOptions,))
        del keywords["progress"]
        found = preview(
            load_model(options.model, options.checkpoint), shared.data_of(options), **keywords
        )
    print_line(shared.with_flags(str(found), options), sys.stdout)
    if options.html:
        found.to_html(options.html)
    return 1 if found.problems else 0
