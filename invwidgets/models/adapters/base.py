"""What every kind of model offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.models.checkpoints import SEEN_ATTRIBUTE
from invwidgets.models.detectors import is_ultralytics
from invwidgets.models.preprocessing import OutputNames, Preprocessing
from invwidgets.runtime.hashing import content_digest, function_key
from invwidgets.runtime.locks import lock_for
from invwidgets.runtime.placement import Placement
from invwidgets.validation import Array


class Adapter(ABC):
    """One model, ready to run. A kind of model sets `call`, and whichever else it knows.

    Attributes:
        call: Takes a batch, and returns tensors in any container. If it is a torch module, its
            layers can be tapped.
        device: Where its images are transformed, and its features go.
        input_device: Where it takes its inputs, once it has been placed.
        module: The module that `call` is, or is a method of.
        modules: All modules that it is known to run.
        borrowed: Those of them that are the user's own, and are in evaluation mode only for a pass.
        is_known: Whether `key` covers all that its outputs rest on, which is never so for a user's
            code.
        preprocessing: Its own recipe for images.
        size_is_assumed: Whether it may have been trained at another size than its recipe's.
        size, channels: The (height, width) and the channels that its inputs must have.
        has_head: Whether its library says that it is a classifier; None if that does not say.
        stated_task: The task that its library names, if that is no classifier's or embedding's.
        output_names: The classes of its head.
        stated_classes: The classes of a head that replaced its own, if they are not the old head's.
        runs_in_torch: If not, neither `precision=` nor a repair can reach it.
        has_own_gpu: Whether another library than torch is known to run it on a GPU.
        notes: Say which weights were taken.
        notes_on_plain_images: What to beware of if it gets images from 0 to 1.
    """

    call: Callable[[Any], Any]
    module: nn.Module | None = None
    modules: tuple[nn.Module, ...] = ()
    borrowed: tuple[nn.Module, ...] = ()
    is_known = size_is_assumed = runs_in_torch = has_own_gpu = False
    input_device: torch.device | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    has_head: bool | None = None
    stated_task = ""
    output_names: OutputNames | None = None
    stated_classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    notes_on_plain_images: tuple[str, ...] = ()

    def __init__(self, model: Any, placement: Placement) -> None:
        self.name, self.placement, self.device = self.name_of(model), placement, placement.device

    @staticmethod
    @abstractmethod
    def accepts(model: Any) -> bool:
        """Whether `model` is of this kind."""

    @staticmethod
    def name_of(model: Any) -> str:
        """What to call `model`."""
        if isinstance(model, str | os.PathLike):
            return os.path.basename(model)
        return getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")

    @staticmethod
    def source_key(model: Any) -> str:
        """Stands for all that `model` computes, without loading it; empty if that is not known."""
        return ""

    @cached_property
    def key(self) -> str:
        """Stands for its weights, as far as they can be seen."""
        return content_digest(
            [(repr(each), each.state_dict(), list(each.buffers())) for each in self.modules]
        )

    @property
    def settings(self) -> list[str]:
        """Stands for its source text and its plain attributes, which tell many a change."""
        parts = [part for each in self.modules for part in each.modules()]
        code = {type(part).forward for part in parts}
        plain = [
            {k: v for k, v in vars(part).items() if np.isscalar(v) and k != "training"}
            for part in parts
        ]
        return [content_digest(plain), function_key(self.call), *sorted(map(function_key, code))]

    @property
    def preprocessing(self) -> Preprocessing | None:
        return None

    @cached_property
    def seen(self) -> Array:
        """The fingerprints of the images that a repair of this model, or of a part, has seen."""
        found = [getattr(p, SEEN_ATTRIBUTE, ()) for each in self.modules for p in each.modules()]
        arrays = [each.cpu() if isinstance(each, Tensor) else each for each in found if len(each)]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *arrays]))

    @property
    def shared(self) -> bool:
        """Whether it runs the user's own modules, and so must not run in the background."""
        return bool(self.borrowed)

    def as_detector(self) -> "Adapter":
        """This model, called in the way in which it gives all of its boxes."""
        return self

    def names_classes(self, outputs: int) -> bool:
        """Whether the model knows the classes of a head with that many `outputs`."""
        return self.has_head is not False and len(self.output_names or ()) == outputs

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a forward pass: evaluation mode, no gradients, and no other thread in the model."""
        with lock_for(self.call), torch.no_grad(), self.placement.selected():
            modes = {part: part.training for each in self.borrowed for part in each.modules()}
            try:
                for module in self.borrowed:
                    set_eval(module)
                yield
            finally:
                for module, training in modes.items():
                    module.training = training


def set_eval(module: nn.Module) -> None:
    """Put `module` in evaluation mode. One from torch.export has its mode baked in."""
    with suppress(NotImplementedError):
        # In some releases of ultralytics, its model's `eval` starts a training.
        (module.get_submodule("model") if is_ultralytics(module) else module).eval()
