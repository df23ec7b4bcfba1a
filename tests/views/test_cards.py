"""Cards, and the two sides that draw them."""

import json

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.result import findings_of
from invwidgets.views import mpl
from invwidgets.views.analysis import VIEWS, analysis_cards
from invwidgets.views.assets import palettes
from invwidgets.views.cards import Card
from invwidgets.views.packing import to_json
from invwidgets.views.pictures import stored_view
from invwidgets.views.scales import round_ticks
from invwidgets.views.scene import ViewOptions
from scripts import protocol
from scripts.palettes import color_tables
from tests.detection.scenes import detector, scenes
from tests.engine.models import Centered, things
from tests.helpers import quietly


def test_the_browsers_types_are_those_of_python():
    assert protocol.PATH.read_text("utf-8") == protocol.typescript(), "run: -m scripts.protocol"


def test_every_kind_of_card_has_a_matplotlib_renderer():
    assert set(mpl.RENDERERS) == set(Card.__subclasses__())


def test_every_view_has_help_and_can_be_sent_and_drawn():
    findings = findings_of(quietly("no-augmentation", None, iw.rotation(steps=3), samples=100))
    model = stored_view(findings)
    cards = analysis_cards([model], ViewOptions(), VIEWS)
    assert [card.name for card in cards] == [
        each for each in VIEWS if each not in ("causes", "hubs", "notes")
    ]
    search = findings_of(quietly(Centered(), things(), iw.brightness(0.5, 1, 2), task="retrieval"))
    cards += analysis_cards([stored_view(search)], ViewOptions(), ["hubs", "notes"])
    boxes = findings_of(quietly(detector, scenes(60), iw.brightness(0.4, 1, 2)))
    cards += analysis_cards([stored_view(boxes)], ViewOptions(), ["causes"])
    assert all(card.help.endswith(".") for card in cards)
    assert len(json.loads(json.dumps(to_json(cards), allow_nan=False))) == len(VIEWS)
    assert [axes.get_title() for axes in mpl.draw(cards).axes] == [card.title for card in cards]


def test_the_shipped_palettes_are_matplotlibs():
    assert palettes() == color_tables(), "run: -m scripts.palettes"


def test_ticks_are_few_round_and_inside_their_range():
    assert round_ticks(0.13, 0.91) == pytest.approx([0.2, 0.4, 0.6, 0.8])
    random = np.random.default_rng(0)
    for low, span in zip(random.normal(size=500), 10 ** random.uniform(-6, 6, 500), strict=True):
        ticks = round_ticks(low, low + span)
        assert 2 <= len(ticks) <= 6 and low <= ticks[0] < ticks[-1] <= low + span
