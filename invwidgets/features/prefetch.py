"""Brings chunks of images to the device, where they stay for every transform."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from invwidgets.runtime.devices import free_bytes
from invwidgets.runtime.lru import LRUCache


class Prefetcher:
    """Keeps images on a GPU, in up to a quarter of its free memory. On the CPU it does nothing.

    They travel on a stream of their own, so that the copy overlaps a forward pass.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._kept: LRUCache[tuple[Tensor, torch.cuda.Event]] = LRUCache(
            free_bytes(device) // 4 if self._stream else 0
        )

    def send(self, key: Hashable, read: Callable[[], Tensor]) -> None:
        """Start a chunk of images on its way, while the GPU works on another."""
        if self._stream:
            self._sent(key, read, self._stream)

    def get(self, key: Hashable, read: Callable[[], Tensor]) -> Tensor:
        """The pixels that `read` gives, on the device. They must not be changed."""
        if self._stream is None:
            return read()
        pixels, arrived = self._sent(key, read, self._stream)
        working = torch.cuda.current_stream(self._device)
        working.wait_event(arrived)
        pixels.record_stream(working)
        return pixels

    def release(self) -> None:
        """Give the memory back, and keep fewer images from now on."""
        self._kept.capacity = self._kept.size // 2
        self._kept.clear()

    def _sent(
        self, key: Hashable, read: Callable[[], Tensor], stream: torch.cuda.Stream
    ) -> tuple[Tensor, torch.cuda.Event]:
        entry = self._kept.get(key)
        if entry is None:
            with torch.cuda.stream(stream):
                pixels = read().pin_memory().to(self._device, non_blocking=True)
                entry = pixels, stream.record_event()
            self._kept.put(key, entry, pixels.nbytes)
        return entry
