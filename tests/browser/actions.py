"""What a user does with the mouse, and sees."""

import numpy as np
from matplotlib import colormaps
from playwright.sync_api import expect

from scripts.lab import PATIENCE

expect.set_options(timeout=PATIENCE / 3)


def spot(notebook, view, row, column, steps=7):
    """The middle of a matrix's cell, on the page."""
    area = notebook.view(view).locator(".iw-area").last
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    x, y = (column + 0.5) / steps, 1 - (row + 0.5) / steps
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(notebook, slider, fraction, handle=0):
    """Drag a slider's handle to a fraction of its track."""
    track = notebook.page.locator(f".iw-{slider} .noUi-base").bounding_box()
    notebook.page.locator(f".iw-{slider} [role=slider]").nth(handle).hover()
    notebook.page.mouse.down()
    notebook.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=8)
    notebook.page.mouse.up()


def pixels(notebook, view, index=-1):
    """The RGBA pixels of a view's canvas, with row 0 at the bottom."""
    read = "c => [c.width, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    width, data = notebook.view(view).locator("canvas").nth(index).evaluate(read)
    return np.reshape(data, (-1, width, 4))[::-1]


def assert_painted(notebook, view, values, colors="magma", low=0, high=0.5, index=-1):
    """Every cell has matplotlib's color for its value, give or take one step of the map."""
    expected = colormaps[colors]((values - low) / (high - low), bytes=True)
    np.testing.assert_allclose(pixels(notebook, view, index), expected, atol=4)


def expect_number(notebook, view, text):
    expect(notebook.view(view).locator(".iw-value").first).to_have_text(text)
