"""One server, one browser, and one notebook whose kernel has made its imports, for most tests."""

import pytest

from scripts.lab import running_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="package")
def shared_notebook(lab):
    with lab.open(lab.write("")) as opened:
        yield opened


@pytest.fixture
def notebook(shared_notebook):
    """The shared notebook, for the test to `show` its cells in. Its page must raise no error."""
    shared_notebook.errors.clear()
    yield shared_notebook
    assert shared_notebook.errors == []
