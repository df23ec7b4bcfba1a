"""The explorer's way from the diagnosis to the depth profile and the repair."""

import invwidgets as iw
from invwidgets.widgets.repair import Repairer
from tests.helpers import card_of, grid_of

SWEEP = iw.rotation(-15, 15, 3)


def press(explorer):
    grid_of(explorer)._handle_custom_msg({"card": "diagnosis", "row": 0, "column": 0}, [])
    return [child for child in explorer.children if isinstance(child, Repairer)]


def test_the_button_opens_one_repair_with_the_advised_head(explore):
    explorer = explore("one-sided-rotation", sweep=SWEEP, samples=600)
    assert explorer.wait().diagnosis.advice == "new head"
    assert card_of(explorer, "diagnosis")["button"] == "Fit a new head"
    (first,) = press(explorer)
    assert (press(explorer), first.wait().action) == ([first], "refit")
    explorer.steps = 2
    explorer.wait()
    kept, second = press(explorer)
    assert (kept, first.wait().action, first.layout.display) == (first, "refit", "none")
    assert len(second.wait().after.accuracy) == 2


def test_a_saved_result_gives_the_code_in_place_of_the_button(explore):
    viewer = iw.explore(explore("one-sided-rotation", sweep=SWEEP).wait())
    card = card_of(viewer, "diagnosis")
    assert (card["button"], "iw.repair(" in card["paragraphs"][0]) == ("", True)
    viewer.close()


def test_a_computed_depth_profile_joins_the_readings(explore):
    explorer = explore("one-sided-rotation", sweep=SWEEP)
    assert "the layer" not in repr(explorer.wait().diagnosis)
    explorer.depth = True
    readings = explorer.wait().diagnosis.readings
    profile = iw.depth_profile("one-sided-rotation", None, SWEEP, samples=250, progress=False)
    first = profile.layers[(profile.matrix[:, 0] < 0.95).argmax()]
    assert f"At −15°, the change begins at the layer {first}," in " ".join(readings)
    assert [line["text"] for line in card_of(explorer, "diagnosis")["lines"][1:]] == list(readings)
    assert explorer.wait() is explorer.wait()
