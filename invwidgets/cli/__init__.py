"""The `invwidgets` command."""

import argparse
import sys
import traceback
import warnings
from collections.abc import Sequence

from invwidgets import __version__
from invwidgets.cli import analyze, lab, survey
from invwidgets.cli.options import with_flags

_FAILED, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="invwidgets", description="Test whether a model is invariant to a transform."
    )
    parser.add_argument("--version", action="version", version=f"invwidgets {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    analyze.describe(commands.add_parser("analyze", help="test a model on a set of images"))
    survey.describe(commands.add_parser("survey", help="test many models, on Dask"))
    lab.describe(commands.add_parser("lab", help="open the example notebooks in JupyterLab"))
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
            if options.command == "lab":
                return lab.run(options, rest)
            return (survey if options.command == "survey" else analyze).run(options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OSError, TypeError, ValueError) as error:
        print(f"error: {with_flags(str(error))}", file=sys.stderr)
    except (Exception, SystemExit):  # Python's own status, 1, would read as "outside".
        traceback.print_exc()
    return _FAILED
