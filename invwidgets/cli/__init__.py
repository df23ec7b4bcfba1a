"""The `invwidgets` command."""

# Nothing slow is imported here, so that Ctrl-C is handled from the start.
import argparse
import sys
import traceback
import warnings
from collections.abc import Sequence

from invwidgets import __version__
from invwidgets.cli.terminal import INTERRUPTED, Interrupts, print_line

_FAILED = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    Without `arguments` it is the process's own command line, and takes over Ctrl-C.
    """
    interrupts = Interrupts()
    try:
        if arguments is None:
            interrupts.take_over()
        status = _run(arguments)
    except KeyboardInterrupt:
        interrupts.report()
        status = INTERRUPTED
    except BaseException:
        if not interrupts.reported:
            raise
    finally:
        interrupts.finish()
    # A library may have swallowed the interrupt, or turned it into another error.
    return INTERRUPTED if interrupts.reported else status


def _run(arguments: Sequence[str] | None) -> int:
    from invwidgets.cli import analyze, audit, check, doctor, lab, preview, survey
    from invwidgets.cli.shared import with_flags

    parser = argparse.ArgumentParser(
        prog="invwidgets", description="Test whether a model is invariant to a transform."
    )
    parser.add_argument("--version", action="version", version=f"invwidgets {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module, summary in (
        ("preview", preview, "see what a model gets, and whether that is right"),
        ("check", check, "ask whether a model holds, quickly"),
        ("audit", audit, "ask that under many transforms"),
        ("analyze", analyze, "also find out why, from its features"),
        ("survey", survey, "test many models, on Dask"),
        ("doctor", doctor, "show the versions, and test the GPU"),
        ("lab", lab, "open the example notebooks in JupyterLab"),
    ):
        command = commands.add_parser(name, help=summary)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    try:
        options, rest = parser.parse_known_args(arguments)
    except SystemExit:
        print_line("", sys.stdout, end="")  # Flushes --help, whose reader may have left.
        raise
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print_line(f"warning: {text}", sys.stderr)
            return lab.run(options, rest) if options.command == "lab" else options.run(options)
    except (OSError, TypeError, ValueError) as error:
        print_line(f"error: {with_flags(str(error), options)}", sys.stderr)
    except (Exception, SystemExit):  # Python's own status, 1, would read as "outside".
        print_line(traceback.format_exc(), sys.stderr, end="")
    return _FAILED
