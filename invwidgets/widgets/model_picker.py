"""A field that loads a model by its name."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ipywidgets as ipw

from invwidgets.models.names import builtin_models, library_of
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.tasks import LatestTask, Run

_NAME = re.compile(r"(timm|torchvision|hf):(\w[\w.-]*(?:/\w[\w.-]*)?)", re.ASCII)


def checked_name(text: str) -> str:
    """A library's or a built-in model's name. Whoever has the browser must not reach a file."""
    name, match = text.strip(), _NAME.fullmatch(text.strip())
    if name not in builtin_models() and not (match and not Path(match[2]).exists()):
        raise ValueError(
            f"{name!r} is not the name of a library's model, such as timm:resnet18.a1_in1k, "
            "torchvision:resnet50 or hf:facebook/dinov2-small. Pass a file or a model of your own "
            "in Python."
        )
    return name


class ModelPicker:
    """It loads on its owner's worker, and gives the name and the ready model to `loaded`."""

    def __init__(
        self,
        new_task: Callable[[Callable[[], None]], LatestTask[Any]],
        device: Any,
        loaded: Callable[[str, Any], None],
    ) -> None:
        self._new_task, self._device, self._loaded = new_task, device, loaded
        self.task: LatestTask[Any] | None = None  # Making it imports torch.
        self._name = ""
        self.field = ipw.Text(placeholder="Add a model, such as timm:resnet18.a1_in1k")
        self.field.continuous_update, self.field.tooltip = False, "Type its name, and press Enter"
        self.field.observe(lambda change: self.load(change.new) if change.new else None, "value")
        self.box = styled(ipw.Box([self.field]), "iw-picker")
        self.status = styled(ipw.Label(), "iw-picker-status")

    def load(self, text: str) -> None:
        """Start to load the model of that name."""
        from invwidgets.models.adapters.modules import NamedModel
        from invwidgets.models.libraries import library
        from invwidgets.runtime.placement import Placement

        self.task, self._name = self.task or self._new_task(self._draw), text.strip()
        self._say(f"Loading {self._name}. A first download may take minutes…", "iw-loading")
        try:
            name = checked_name(text)
            if package := library_of(name):  # On the worker, this could collide with the user's.
                library(package)
        except ValueError as error:
            self.task.fail(error)
            return

        placement = Placement(self._device)

        def work(_: Run) -> Iterator[Any]:
            yield NamedModel(name, placement)

        self.task.start(work)

    def _draw(self) -> None:
        assert self.task is not None
        status = self.task.status
        if status.error:
            cause = " ".join(str(status.error).split())
            is_named = self._name in cause
            self._say(cause if is_named else f"{self._name} cannot be loaded: {cause}", "iw-failed")
        elif status.state == "done":
            self._say("", "")
            self.field.value = ""
            self._loaded(self._name, status.outcome)

    def _say(self, text: str, look: str) -> None:
        self.status.value = text
        self.status._dom_classes = tuple(filter(None, ["iw-picker-status", look]))
