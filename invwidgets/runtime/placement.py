"""The one place that decides what runs on a GPU, and what stays on the CPU.

Each part is placed before it does any work: by what it is, by its size, or by a trial. Nothing
moves afterwards. If memory still runs out, batches are halved.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext

import torch

from invwidgets.runtime.devices import CPU, free_bytes, gpu_fault, resolve_device

MODEL = "the model"


class Placement:
    """For the option `device`. Make it on the user's thread, since each has its own current GPU.

    Attributes:
        asked: The device that the option names.
        device: That of our own work, such as transforms and fits. Beside Apple's GPU it is the CPU.
        is_auto: Whether the choice was left to us.
    """

    def __init__(self, device: object) -> None:
        self.asked, self.is_auto = resolve_device(device), device == "auto"
        self.device = CPU if self.asked.type == "mps" else self.asked
        self._placed: dict[tuple[str, Hashable], torch.device] = {}

    @property
    def demands_cuda(self) -> bool:
        """Whether the user has asked for CUDA by name."""
        return self.device.type == "cuda" and not self.is_auto

    def by_trial(
        self,
        part: str,
        trial: Callable[[torch.device], object],
        *,
        which: Hashable = None,
        wanted: torch.device | None = None,
        may_refuse: bool = True,
    ) -> torch.device:
        """Where a `part` of the user's runs: on the GPU, unless its one `trial` fails there.

        Args:
            which: Tells parts of one name apart.
            wanted: The GPU, if that is not our `device`.
            may_refuse: Whether to raise if it works only on the CPU, and a GPU was asked for.
        """
        wanted = wanted or self.device
        if wanted == CPU:
            return CPU
        if (part, which) not in self._placed:
            with self.selected():
                error = _error_of(trial, wanted)
                # If it fails on the CPU too, the work itself will say why.
                is_the_gpus = error and not _error_of(trial, CPU)
            if is_the_gpus and may_refuse and not self.is_auto:
                raise ValueError(
                    f"{part[0].upper()}{part[1:]} fails on the GPU, though not on the CPU. "
                    f'Use device="auto", which runs it on the CPU. The error: {error}'
                ) from error
            self._placed[part, which] = CPU if error else wanted
        return self._placed[part, which]

    def as_it_is(self, part: str, device: torch.device) -> torch.device:
        """Note that a `part` runs on that `device`, and is not ours to move."""
        return self._placed.setdefault((part, None), device)

    def by_size(self, size: float) -> torch.device:
        """Where work runs that may take `size` bytes at once."""
        return with_room_for(size, self.device)

    def selected(self) -> AbstractContextManager[object]:
        """Inside, the user's code finds our GPU as the current one, on any thread."""
        return torch.cuda.device(self.device.index) if self.device.type == "cuda" else nullcontext()

    def in_words(self) -> str:
        """A sentence or two on what runs where."""
        if self.device != CPU:
            parts = dict.fromkeys(part for (part, _), at in self._placed.items() if at == CPU)
            exceptions = f", but the CPU for {' and '.join(parts)}" if parts else ""
            return f"Device: {self.device}{exceptions}."
        if (model := self._placed.get((MODEL, None), CPU)) != CPU:
            return f"Device: {model.type} for the model, and the CPU for all else."
        # Unless "auto" has tried the GPU, this must not be what starts CUDA.
        fault = gpu_fault(torch.device("cuda")) if torch.cuda.is_initialized() else ""
        return f"Device: cpu. {fault}".strip()


def with_room_for(size: float, device: torch.device) -> torch.device:
    """`device`, unless that is a GPU of whose free memory `size` bytes are more than half."""
    return CPU if device.type == "cuda" and 2 * size > free_bytes(device) else device


def _error_of(trial: Callable[[torch.device], object], device: torch.device) -> Exception | None:
    try:
        trial(device)
    except Exception as error:  # The user's code may raise anything.
        return error.with_traceback(None)  # Its frames would hold the GPU's memory.
    return None
