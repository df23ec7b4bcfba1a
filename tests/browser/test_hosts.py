"""The explorer outside JupyterLab, and in another browser than Chromium."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from matplotlib import colormaps
from playwright.sync_api import expect

import invwidgets as iw
from scripts.firefox import find_firefox, running_firefox
from scripts.lab import PATIENCE, Notebook
from tests.browser.actions import assert_painted, spot
from tests.helpers import quietly

pytestmark = [pytest.mark.browser, pytest.mark.slow]

CELL = """
import invwidgets as iw
iw.explore(sweep=iw.rotation(steps=7), samples=100, hide=["sparsity"])
"""


@pytest.mark.parametrize("route", ["notebooks", "voila/render"], ids=["Notebook 7", "Voilà"])
def test_the_explorer_draws_and_follows_its_controls(lab, route):
    path, page = lab.write(CELL), lab.browser.new_page(viewport={"width": 1300, "height": 1500})
    notebook = Notebook(page, path, [])
    with lab.ending_new_kernels(), page:
        page.goto(f"{lab.url}{route}/{path.name}?token={lab.token}", timeout=PATIENCE)
        if route == "notebooks":
            notebook.wait_for_kernel()
            notebook.command("notebook:run-all-cells")
        notebook.finished("no-augmentation")
        clipped = "all => all.some(area => area.scrollHeight > area.clientHeight + 9)"
        assert not page.locator(".jp-Cell-outputArea").evaluate_all(clipped)
        page.locator(".iw-model [role=slider]").press("ArrowRight")
        notebook.finished("slight-rotation")
        expected = quietly("slight-rotation", None, iw.rotation(steps=7), samples=100)
        assert_painted(notebook, "matrix", expected.matrix())
        page.mouse.click(*spot(notebook, "matrix", 0, 6))
        expect(notebook.view("images")).to_contain_text("At −15° and at 15°")
        expect(page.locator(".iw-sparsity")).to_be_hidden()
        page.get_by_role("button", name="Code").click()
        expect(page.locator(".iw-code")).to_contain_text(
            "{'model': 'slight-rotation', 'cell': (0, 6)}"
        )
        expect(page.locator(".jp-RenderedImage img:visible")).to_have_count(0)


def test_the_explorer_works_in_firefox(lab, tmp_path):
    executable = find_firefox() or pytest.skip("there is no Firefox")
    app, matrix = "window.jupyterapp", '[data-view="matrix"] .iw-area'
    canvas = f"document.querySelector('{matrix} canvas')"

    def finished(model):
        firefox.until(f"document.querySelector('.iw-name').textContent == '{model}'")
        firefox.until("document.querySelector('.iw-dashboard').dataset.state == 'done'")
        data = firefox.value(f"[...{canvas}.getContext('2d').getImageData(0, 0, 7, 7).data]")
        expected = quietly(model, None, iw.rotation(steps=7), samples=100).matrix()
        colors = colormaps["magma"](expected / 0.5, bytes=True)
        np.testing.assert_allclose(np.reshape(data, (7, 7, 4))[::-1], colors, atol=4)

    with lab.ending_new_kernels(), running_firefox(executable, tmp_path) as firefox:
        path = lab.write(CELL)
        firefox.open(
            f"{lab.url}lab/workspaces/firefox/tree/{path.name}?token={lab.token}", 1366, 900
        )
        kernel = f"{app}.shell.currentWidget.sessionContext.session.kernel"
        firefox.until(f"{kernel}.status == 'idle' && !document.querySelector('#jupyterlab-splash')")
        firefox.value(f"{app}.commands.execute('notebook:run-all-cells')")
        finished("no-augmentation")
        views = "['matrix', 'layers', 'cka'].map(v => document.querySelector(`[data-view=${v}]`))"
        assert len(set(firefox.value(f"{views}.map(view => view.offsetTop)"))) == 1
        firefox.value("document.querySelector('.jp-Cell').scrollIntoView()")
        firefox.click(".iw-model .noUi-base", 3 / 7, 0.5)
        finished("full-rotation")
        firefox.click(matrix, 0.95, 0.95)
        images = "document.querySelector('[data-view=images]').textContent"
        firefox.until(f"{images}.includes('At −15° and at 15°')")


MARIMO_NOTEBOOK = """
import marimo

app = marimo.App(width="full")


@app.cell
def _():
    import invwidgets as iw
    iw.explore(sweep=iw.rotation(steps=7), samples=100)
    return
"""


@pytest.fixture
def marimo_url(tmp_path):
    (tmp_path / "notebook.py").write_text(MARIMO_NOTEBOOK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "marimo", "run", "notebook.py", "--headless", f"--port={port}"]
    folders = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"], str(tmp_path))
    environment = os.environ | folders | {"MARIMO_SERVER_SKIP_UPDATE_CHECK": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_the_explorer_works_in_marimo(lab, marimo_url, tmp_path):
    with lab.browser.new_page(viewport={"width": 1300, "height": 1500}) as page:
        notebook = Notebook(page, tmp_path, [])
        page.goto(marimo_url, timeout=PATIENCE)
        notebook.finished("no-augmentation")
        page.get_by_role("slider", name="model").press("ArrowRight")
        notebook.finished("slight-rotation")
        expected = quietly("slight-rotation", None, iw.rotation(steps=7), samples=100)
        assert_painted(notebook, "matrix", expected.matrix())
        page.mouse.click(*spot(notebook, "matrix", 0, 6))
        expect(notebook.view("images")).to_contain_text("At −15° and at 15°")
        page.get_by_role("slider", name="range").last.press("ArrowRight")
        expect(page.locator(".iw-answer")).to_contain_text("from −15° to 16°")
        page.get_by_role("button", name="Depth").click()
        expect(notebook.view("depth")).to_be_visible()
        page.get_by_role("combobox", name="transform").select_option(label="scaling")
        expect(page.locator(".iw-answer")).to_contain_text("under scaling")
