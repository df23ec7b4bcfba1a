"""The live audit."""

import gc
import weakref
from concurrent.futures import CancelledError

import pytest

import invwidgets as iw
from tests.audits.helpers import COUNT, DATA, OPTIONS, SUITE, audit, labels_of, model_with
from tests.helpers import card_of, cards_of, grid_of
from tests.widgets.actions import click_row as click

MIXED = model_with(0.0, 0.6, 0.02)


def shown_labels(widget):
    return {row["name"]: row["badge"]["text"] for row in card_of(widget, "transforms")["rows"]}


@pytest.mark.parametrize("background", [True, False])
def test_it_gives_the_audits_labels_and_goes_on_to_the_safe_ranges(opened, background):
    model = model_with(0.0, 0.0, 0.0)

    def fails_only_at_the_end(rows):
        return model(rows) * (1 - 2 * (rows[:, 3:4] == 1).float())

    widget = opened(fails_only_at_the_end, DATA, SUITE, background=background, **OPTIONS)
    found, quick = widget.wait(), audit(fails_only_at_the_end)
    assert labels_of(found) == labels_of(quick) == shown_labels(widget)
    assert (quick["b"].safe_range, found["b"].safe_range) == (None, (0, 0.5))


def test_the_limit_moves_without_scoring_an_image_twice(opened):
    widget = opened(MIXED, DATA, SUITE, **OPTIONS)
    for widget.max_drop in (0.9, 0.001, 0.1):
        expected = labels_of(audit(MIXED, max_drop=widget.max_drop))
        assert labels_of(widget.wait()) == shown_labels(widget) == expected
    assert widget.wait().passes < 10 * COUNT + 30
    with pytest.raises(ValueError, match="One point is"):
        widget.max_drop = 5
    assert widget.max_drop == 0.1


def test_cancel_keeps_what_is_known_and_resuming_repeats_nothing(opened, passes):
    passes.hold_after = 1200
    widget = opened(MIXED, DATA, SUITE, **OPTIONS)
    assert passes.arrived.wait(60)
    widget.cancel()
    passes.go.set()
    with pytest.raises(CancelledError):
        widget.wait()
    widget.max_drop = 0.03
    assert grid_of(widget._bench.audit).status["state"] == "cancelled"
    assert "open" in shown_labels(widget).values()
    widget.max_drop = 0.02
    widget.refresh()
    resumed = widget.wait()
    assert resumed.passes == opened(MIXED, DATA, SUITE, **OPTIONS).wait().passes


def test_a_click_opens_a_row_and_one_more_the_explorer(opened, fashion):
    suite = [
        iw.rotation(values=[-30, -5, 0, 20], border="reflect"),
        iw.hue(),
        iw.flip() * iw.blur(steps=2),
    ]
    widget = opened("no-augmentation", fashion, suite, max_drop=0.02)
    widget.wait()
    why = widget._bench.audit.buttons["why"]
    click(widget, "hue")
    assert (card_of(widget, "transform")["title"], widget._bench.audit._next.layout.display) == (
        "hue",
        "none",
    )
    click(widget, "flip × blur")
    assert (card_of(widget, "transform")["title"], why.disabled) == ("flip × blur", True)
    click(widget, "rotation")
    assert all(cards_of(widget, name) for name in ("loss", "slices", "worst"))
    why.click()
    explorer = widget._bench._explorer
    result = explorer.wait()
    assert result.values.tolist() == [-30, -5, 0, 20]
    assert (explorer.border, explorer.max_drop) == ("reflect", 0.02)
    assert result.settings["model"] == "no-augmentation"
    assert widget.step == "why"
    click(widget, "rotation")
    assert (widget.transform, cards_of(widget._bench.audit, "loss")) == (None, [])
    with pytest.raises(ValueError, match="rotation"):
        widget.transform = "rotaton"


def test_an_error_of_the_model_shows_and_is_raised(opened):
    widget = opened(lambda _: 1 / 0, DATA, SUITE, **OPTIONS)
    with pytest.raises(Exception, match="division by zero"):
        widget.wait()
    assert "division by zero" in grid_of(widget._bench.audit).status["message"]


def test_closing_frees_the_work(opened):
    widget = opened(MIXED, DATA, SUITE, background=False, **OPTIONS)
    run = weakref.ref(widget._first)
    widget.close()
    gc.collect()
    assert run() is None
    with pytest.raises(ValueError, match="closed"):
        widget.max_drop = 0.1
