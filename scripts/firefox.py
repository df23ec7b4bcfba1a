"""Drives Firefox through WebDriver BiDi, which it speaks without a separate driver."""

import itertools
import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import websocket

_PATIENCE_SECONDS = 90
_PREFERENCES = {
    "focusmanager.testmode": True,  # Without a window, nothing would have the focus.
    # A new profile would otherwise test its connection to the internet.
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


def find_firefox() -> str | None:
    """The path of a Firefox, if there is one."""
    return shutil.which("firefox-esr") or shutil.which("firefox")


class Firefox:
    """One tab."""

    def __init__(self, socket: websocket.WebSocket) -> None:
        self._socket, self._ids = socket, itertools.count(1)
        self._call("session.new", capabilities={})
        # In the first tab, the address bar keeps the focus.
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def open(self, url: str, width: int, height: int) -> None:
        """Load `url` in a window of that size."""
        viewport = {"width": width, "height": height}
        self._call("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")
        self._call("browsingContext.activate", context=self._tab)

    def value(self, expression: str) -> Any:
        """The value of a JavaScript expression, through JSON; None if it throws."""
        answer = self._call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._tab},
            awaitPromise=False,
        )
        return json.loads(answer["result"]["value"]) if answer["type"] == "success" else None

    def until(self, expression: str) -> Any:
        """Wait until a JavaScript expression is true, and return its value."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (value := self.value(expression)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"This never came true: {expression}")
            time.sleep(0.1)
        return value

    def click(self, selector: str, across: float, down: float) -> None:
        """Click with the mouse, at those fractions of an element's width and height."""
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect()")
        x, y = round(box["x"] + across * box["width"]), round(box["y"] + down * box["height"])
        actions = [
            {"type": "pointerMove", "x": x, "y": y},
            *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")),
        ]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self._call("input.performActions", context=self._tab, actions=[mouse])

    def screenshot(self) -> str:
        """The window as a PNG, in base 64."""
        return self._call("browsingContext.captureScreenshot", context=self._tab)["data"]

    def _call(self, method: str, **parameters: Any) -> Any:
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (answer := json.loads(self._socket.recv())).get("id") != number:
            pass
        if answer["type"] == "error":
            raise RuntimeError(f"{method}: {answer['message']}")
        return answer["result"]


@contextmanager
def running_firefox(executable: str, profile: Path) -> Iterator[Firefox]:
    """A headless Firefox, with a new profile in the empty folder `profile`."""
    lines = (f"user_pref({name!r}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--profile", str(profile), "--remote-debugging-port=0"]
    log = profile / "output.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (address := re.search(r"ws://\S+(?=\s)", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise OSError(f"Firefox did not start:\n{log.read_text()}")
                time.sleep(0.1)
            url = f"{address[0]}/session"
            socket = websocket.create_connection(url, _PATIENCE_SECONDS, suppress_origin=True)
            with closing(socket):
                yield Firefox(socket)
        finally:
            process.terminate()
