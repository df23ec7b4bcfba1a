"""Runs other people's code without using up torch's global random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DRAWS = (
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"),
    *("random_", "uniform_", "normal_", "bernoulli_", "exponential_", "geometric_"),
    *("cauchy_", "log_normal_", "kaiming_uniform_"),
)
_FILL_OF_DRAW: dict[str, Callable[..., Tensor]] = {
    "rand_like": Tensor.uniform_,
    "randn_like": Tensor.normal_,
}


class PrivateGenerator(TorchFunctionMode):
    """A context in which this thread draws on a copy of torch's global CPU generator.

    `torch.random.fork_rng` would rewind the global generator afterwards, and so make every other
    thread repeat its numbers. This never writes to it. The few draws that cannot be given a
    generator, such as dropout's, advance it as usual. With a `seed`, it draws on that.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed or 0)
        self._is_seeded = seed is not None
        self._copied_state: Tensor | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        draws = name in _DRAWS or name in _FILL_OF_DRAW
        if not draws or kwargs.get("generator") is not None or not _on_cpu(args, kwargs):
            return func(*args, **kwargs)
        if not self._is_seeded:
            self._follow_global_generator()
        kwargs = {key: value for key, value in kwargs.items() if key != "generator"}
        if name in _FILL_OF_DRAW:
            empty = torch.empty_like(*args, **kwargs)
            _FILL_OF_DRAW[name](empty.detach(), generator=self._generator)
            return empty
        return func(*args, **kwargs, generator=self._generator)

    def _follow_global_generator(self) -> None:
        state = torch.get_rng_state()
        # The code may have seeded the global generator, and then expects that seed's numbers.
        if self._copied_state is None or not torch.equal(state, self._copied_state):
            self._generator.set_state(state)
            self._copied_state = state


def _on_cpu(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call with these arguments makes its result on the CPU."""
    devices = [value.device for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    device = kwargs.get("device") or (devices[0] if devices else torch.get_default_device())
    return torch.device(device).type == "cpu"
