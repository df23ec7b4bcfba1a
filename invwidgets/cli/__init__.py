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
    from invwidgets.cli import analyze, audit, check, doctor, lab, survey
    from invwidgets.cli.options import with_flags

    parser = argparse.ArgumentParser(
        prog="invwidgets", description="Test whether a model is invariant to a transform."
    )
    parser.add_argument("--version", action="version", version=f"invwidgets {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    check.add_arguments(commands.add_parser("check", help="ask whether a model holds, quickly"))
    audit.add_arguments(commands.add_parser("audit", help="ask that under many transforms"))
    analyze.add_arguments(
        commands.add_parser("analyze", help="also find out why, from its features")
    )
    survey.add_arguments(commands.add_parser("survey", help="test many models, on Dask"))
    doctor.add_arguments(commands.add_parser("doctor", help="show the versions, and test the GPU"))
    lab.add_arguments(commands.add_parser("lab", help="open the example notebooks in JupyterLab"))
    try:
        options, rest = parser.parse_known_args(arguments)
    finally:
        print_line("", sys.stdout, end="")  # Flushes --help, whose reader may have left.
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print_line(f"warning: {text}", sys.stderr)
            if options.command == "lab":
                return lab.run(options, rest)
            modules = {
                "check": check,
                "audit": audit,
                "analyze": analyze,
                "survey": survey,
                "doctor": doctor,
            }
            return modules[options.command].run(options)
    except (OSError, TypeError, ValueError) as error:
        print_line(f"error: {with_flags(str(error))}", sys.stderr)
    except (Exception, SystemExit):  # Python's own status, 1, would read as "outside".
        print_line(traceback.format_exc(), sys.stderr, end="")
    return _FAILED
