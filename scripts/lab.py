"""Drives a private Jupyter server in Chromium, for the tests, benchmarks and screenshots."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from scripts.browser import find_browser

PATIENCE = 90_000  # ms; a new kernel may have to compile the solver

_CONTEXT = "window.jupyterapp?.shell.currentWidget?.sessionContext"
_CLOSE_WIDGETS = """
from invwidgets.widgets.base import BaseWidget
from ipywidgets.widgets.widget import _instances
for _widget in [each for each in _instances.values() if isinstance(each, BaseWidget)]:
    _widget.close()
"""
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@dataclass
class Notebook:
    """One open notebook."""

    page: Page
    path: Path
    errors: list[str]  # uncaught in the page

    def command(self, name: str, **arguments: Any) -> None:
        """Start one of JupyterLab's commands."""
        script = "([name, args]) => { window.jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def run(self, code: str) -> str:
        """Run `code` in the notebook's kernel, and return what it prints."""
        script = """async (code) => {
            const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
            const future = kernel.requestExecute({ code });
            let printed = "";
            future.onIOPub = ({ content }) => {
                if (content.name === "stdout") printed += content.text;
            };
            const { content } = await future.done;
            if (content.status !== "ok") throw new Error(`${content.ename}: ${content.evalue}`);
            return printed;
        }"""
        return self.page.evaluate(script, code).strip()

    def value(self, expression: str) -> Any:
        """The value of a Python expression in the kernel, through JSON."""
        return json.loads(self.run(f"import json; print(json.dumps({expression}))"))

    def show(self, *cells: str, width: int = 1400, height: int = 1500) -> None:
        """Close all widgets, put code `cells` in place of the notebook's, and start them."""
        self.run(_CLOSE_WIDGETS)
        self.page.mouse.move(0, 0)
        self.resize(width, height)
        script = """(sources) => {
            const { sharedModel } = window.jupyterapp.shell.currentWidget.model;
            const old = sharedModel.cells.length;
            sharedModel.insertCells(old, sources.map((source) => ({ cell_type: "code", source })));
            sharedModel.deleteCellRange(0, old);
        }"""
        self.page.evaluate(script, cells)
        self.command("notebook:run-all-cells")

    def resize(self, width: int, height: int) -> None:
        """Set the window's size, and wait until JupyterLab has laid itself out in it."""
        self.page.set_viewport_size({"width": width, "height": height})
        right = "window.jupyterapp.shell.currentWidget.node.getBoundingClientRect().right"
        self.page.wait_for_function(f"Math.abs({right} + 25 - {width}) < 25")

    def wait_for_kernel(self) -> None:
        """Wait until the kernel is idle."""
        self.page.wait_for_function(
            f"{_CONTEXT}?.session?.kernel?.status === 'idle'", timeout=PATIENCE
        )

    def restart(self) -> None:
        """Restart the kernel."""
        self.page.evaluate(f"{_CONTEXT}.restartKernel()")
        self.wait_for_kernel()

    def run_all(self) -> None:
        """Run every cell, and wait until no widget is at work."""
        self.page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        self.run("pass")
        self.page.wait_for_timeout(300)
        busy = self.page.locator(".iw-views[data-state=working]:visible")
        expect(busy).to_have_count(0, timeout=PATIENCE)

    def troubles(self) -> list[str]:
        """The errors that the page, its cells and its widgets show."""
        shown = '[data-mime-type="application/vnd.jupyter.stderr"], .iw-alert:not(:empty)'
        return self.errors + self.page.locator(shown).all_inner_texts()

    def view(self, name: str) -> Locator:
        """The first view called `name`."""
        return self.page.locator(f'.iw-card[data-view="{name}"]').first

    def finished(self, model: str | None = None) -> None:
        """Wait until the first explorer shows a finished result, of `model` if one is named."""
        grid = self.page.locator(".iw-dashboard").first
        if model:
            expect(grid.locator(".iw-name").last).to_have_text(model, timeout=PATIENCE)
        expect(grid.locator(".iw-name").first).to_be_visible(timeout=PATIENCE)
        expect(grid).to_have_attribute("data-state", "done", timeout=PATIENCE)

    def set_theme(self, dark: bool) -> None:
        """Switch between JupyterLab's two themes."""
        self.command("apputils:change-theme", theme=f"JupyterLab {'Dark' if dark else 'Light'}")
        light = "false" if dark else "true"
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", light)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0, timeout=PATIENCE)


@dataclass
class Lab:
    """A running server, and a browser."""

    browser: Browser
    folder: Path
    url: str
    token: str
    pid: int

    @contextmanager
    def ending_new_kernels(self) -> Iterator[None]:
        """Shut down the kernels that start inside this block, when it ends."""
        headers = {"Authorization": f"token {self.token}"}
        with self.browser.new_context(extra_http_headers=headers) as context:

            def kernels() -> set[str]:
                return {each["id"] for each in context.request.get(f"{self.url}api/kernels").json()}

            before = kernels()
            try:
                yield
            finally:
                for kernel in kernels() - before:
                    context.request.delete(f"{self.url}api/kernels/{kernel}")

    def write(self, *cells: str) -> Path:
        """A new notebook of code `cells`, in the server's folder."""
        path = self.folder / f"notebook-{uuid.uuid4().hex[:6]}.ipynb"
        content = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        content.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(content, path)
        return path

    @contextmanager
    def notebook(
        self, *cells: str, width: int = 1400, height: int = 1500, scale: float = 1
    ) -> Iterator[Notebook]:
        """Open a new notebook of code `cells`, and run them all."""
        with self.open(self.write(*cells), width, height, scale) as notebook:
            notebook.command("notebook:run-all-cells")
            yield notebook

    @contextmanager
    def open(
        self, path: Path, width: int = 1400, height: int = 1500, scale: float = 1
    ) -> Iterator[Notebook]:
        """Open a notebook of the server's folder, in a new kernel that ends afterwards."""
        page = self.browser.new_page(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        notebook = Notebook(page, path, [])
        page.on("pageerror", lambda error: notebook.errors.append(str(error)))
        try:
            page.goto(
                f"{self.url}lab/workspaces/{uuid.uuid4().hex}/tree/{path.name}?token={self.token}"
            )
            notebook.wait_for_kernel()
            expect(page.locator("#jupyterlab-splash")).to_have_count(0, timeout=PATIENCE)
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
            yield notebook
        finally:
            page.evaluate(f"{_CONTEXT}?.shutdown()")
            page.close()


@contextmanager
def running_lab(root: Path, python: Sequence[str] = (sys.executable,)) -> Iterator[Lab]:
    """A server on the loopback address that keeps all its files and settings under `root`.

    It serves Notebook 7 and Voilà too, where those are installed.
    """
    folder, runtime, settings = root / "notebooks", root / "runtime", root / "settings"
    folder.mkdir(parents=True)
    for plugin, values in _SETTINGS.items():
        file = settings / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    environment = os.environ | {
        "IPYTHONDIR": str(root / "ipython"),
        "JUPYTER_CONFIG_DIR": str(root / "config"),
        "JUPYTER_DATA_DIR": str(root / "data"),
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTERLAB_SETTINGS_DIR": str(settings),
        "JUPYTERLAB_WORKSPACES_DIR": str(root / "workspaces"),
    }
    command = [
        *(*python, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    log = root / "server.log"
    with log.open("w") as output, sync_playwright() as playwright:
        executable = find_browser(playwright)
        if executable is None:
            raise OSError("There is no Chromium. Run: python -m scripts.browser")
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
        try:
            info = _server_info(runtime, server, log)
            browser = playwright.chromium.launch(executable_path=executable)
            yield Lab(browser, folder, info["url"], info["token"], server.pid)
            browser.close()
        finally:
            server.terminate()
            server.wait(30)


def _server_info(runtime: Path, server: subprocess.Popen[bytes], log: Path) -> dict[str, str]:
    deadline = time.monotonic() + PATIENCE / 1000
    while server.poll() is None and time.monotonic() < deadline:
        for file in runtime.glob("jpserver-*.json"):
            with suppress(json.JSONDecodeError):
                return json.loads(file.read_text())
        time.sleep(0.1)
    raise OSError(f"JupyterLab did not start:\n{log.read_text()}")
