import numpy as np
import pytest

import invwidgets as iw
from tests.helpers import (
    card_of,
)


def test_every_lesson_of_the_playground_is_true():
    def both(**changes):
        clouds = iw.point_clouds(**changes)
        assert clouds.plain == iw.cka(clouds.x, clouds.y)
        return np.array([clouds.plain, clouds.debiased])

    np.testing.assert_allclose(both(rotate=70, scale=2.5, shift=-3), 1)
    np.testing.assert_allclose(
        both(rotate=70, scale=2.5, noise=1, useless=9), both(noise=1, useless=9)
    )
    assert (both(stretch=5) < 0.8).all()
    assert iw.point_clouds(stretch=5, measure="pwcca").similarity == pytest.approx(1)
    assert (both(noise=2) < both(noise=0.5)).all()
    assert both(outlier=100)[0] < 0.05
    few, many = both(useless=100), both(useless=2000)
    assert many[0] > 0.95 > few[0] and many[1] < 0.25 < few[1]


def test_the_playground_widget():
    widget = iw.playground(noise=0.5)
    widget.useless, widget.measure = 77, "svcca"
    clouds = iw.point_clouds(noise=0.5, useless=77)
    scores = card_of(widget, "scores")
    assert [value for _, value in scores["bars"]] == [clouds.plain, clouds.debiased, None]
    assert "Too few samples" in scores["notes"][0]["text"]
    with pytest.raises(ValueError, match="from 1 to 20"):
        widget.stretch = 0
    assert widget.wait().plain == clouds.plain
    widget.close()
