import pytest

from invwidgets.widgets.progress import describe_progress
from invwidgets.widgets.tasks import Progress


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (1, ""),
        (43, ", about 45 s left"),
        (700, ", about 12 min left"),
        (9000, ", about 2.5 h left"),
    ],
)
def test_the_time_left_in_words(seconds, words):
    assert (
        describe_progress("working", Progress(3, 31, "transforms", 0.1, seconds))
        == f"3 of 31 transforms{words}"
    )
