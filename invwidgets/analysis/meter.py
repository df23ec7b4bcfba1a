"""How far the extraction is, and how long the rest will take."""

from collections.abc import Hashable
from time import monotonic


class Meter:
    """Counts passes: one image through the model at one value."""

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0
        self.decoded: int | None = None  # images, while they are being read
        self._seen: set[Hashable] = set()
        self._timed, self._seconds = 0, 0.0
        self._last: float | None = None

    def record(self, block: Hashable, passes: int, seconds: float | None) -> None:
        """Note a block, and how long it took to compute; None if it came from a cache."""
        if block not in self._seen:
            self._seen.add(block)
            self.done += passes
        if seconds is not None:
            # From one block's end to the next's, so that the fits between them count too.
            now = monotonic()
            self._seconds += seconds if self._last is None else now - self._last
            self._timed, self._last = self._timed + passes, now

    def interrupt(self) -> None:
        """Leave the time until the next block out of the estimate."""
        self._last = None

    def seconds_for(self, passes: int) -> float | None:
        """How long that many take, once any have been computed."""
        return passes * self._seconds / self._timed if self._timed else None

    @property
    def seconds_left(self) -> float | None:
        """The same for all that remain."""
        return self.seconds_for(max(0, self.total - self.done))
