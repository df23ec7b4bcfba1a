"""The programs in the manual of release a1b28c0 still run, as tests/docs runs today's.

Those that need timm or albumentations are not kept.
"""

from functools import partial

import pytest

from tests.docs import test_docs
from tests.release.cases_a1b28c0 import SAMPLES

MANUAL = SAMPLES / "manual"
photos, readers_files, namespace = test_docs.photos, test_docs.readers_files, test_docs.namespace


def pages_with(programs):
    """Parametrizes a test with the kept pages that have `programs`, and skips unchanged ones."""
    pages = []
    for page in filter(programs, sorted(MANUAL.rglob("*.txt"))):
        today = test_docs.ROOT / page.relative_to(MANUAL).with_suffix(".md")
        same = today in test_docs.PAGES and programs(today) == programs(page)
        skip = pytest.mark.skipif(same, reason="tests/docs runs the same programs")
        pages.append(pytest.param(page, marks=skip, id=page.stem))
    assert pages
    return pytest.mark.parametrize("page", pages)


@pytest.mark.slow
@pages_with(partial(test_docs.blocks, language="python"))
def test_the_python_examples_run(page, namespace):
    test_docs.test_the_python_examples_run(page, namespace)


@pytest.mark.slow
@pages_with(test_docs.our_commands)
def test_the_shell_examples_run(page, namespace):
    test_docs.test_the_shell_examples_run(page, namespace)
