import pytest

import invwidgets as iw


@pytest.fixture
def opened():
    """`explore_audit`, whose workbenches are closed after the test."""
    widgets = []

    def open_audit(*arguments, **options):
        widgets.append(iw.explore_audit(*arguments, **options))
        return widgets[-1]

    yield open_audit
    for widget in widgets:
        widget.close()
