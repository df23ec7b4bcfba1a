"""How the command behaves in a terminal: printing, closed pipes and Ctrl-C."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import TextIO

INTERRUPTED = 130

# After Ctrl-C, the command has this long to stop its workers and remove unfinished files.
_CLEANUP_SECONDS = 10
_STDOUT, _STDERR = 1, 2
_silenced: list[int] = []  # After Ctrl-C, it holds a copy of the standard output.


def print_line(text: str, stream: TextIO, end: str = "\n") -> None:
    """Print in any encoding. If the reader has left, as `head` does, print nothing from then on.

    A stream that cannot be written raises, unless it is the one for errors.
    """
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end=end, file=stream, flush=True)
    except BrokenPipeError:
        _discard(stream.fileno())
    except OSError:  # Python would try again as it ends, and end with a status of its own.
        _discard(stream.fileno())
        if stream is not sys.stderr:
            raise


def print_after_interrupt(text: str) -> None:
    """Print to standard output, though Ctrl-C has silenced that."""
    for descriptor in _silenced:
        os.dup2(descriptor, _STDOUT)
    print_line(text, sys.stdout)


class Interrupts:
    """Turns Ctrl-C into one line of output, whatever code it lands in."""

    def __init__(self) -> None:
        self.reported = self._handling = False

    def take_over(self) -> None:
        """Handle Ctrl-C for this process, unless it was started so as to ignore it."""
        self._handling = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._handling:
            signal.signal(signal.SIGINT, self._handle)

    def report(self) -> None:
        """Say that the command was interrupted, unless that has been said."""
        if not self.reported:
            self.reported = True
            print_line("interrupted", sys.stderr)

    def finish(self) -> None:
        """Ignore Ctrl-C while Python shuts down, since there is nothing left to stop."""
        if self._handling:
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _handle(self, *_: object) -> None:
        if self.reported:
            os._exit(INTERRUPTED)
        self.reported = True
        # sys.stderr may be in the middle of a write, and a terminal in the middle of a line.
        with suppress(OSError):
            os.write(_STDERR, b"\ninterrupted\n" if os.isatty(_STDERR) else b"interrupted\n")
        # Libraries that are stopped halfway print tracebacks of their own.
        with suppress(OSError):
            _silenced.append(os.dup(_STDOUT))
        _discard(_STDOUT)
        _discard(_STDERR)
        deadline = threading.Timer(_CLEANUP_SECONDS, os._exit, [INTERRUPTED])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt


def _discard(descriptor: int) -> None:
    """Send all further output on a file descriptor to nowhere."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
