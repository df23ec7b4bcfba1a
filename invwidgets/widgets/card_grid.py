"""The one anywidget that shows cards. frontend/src/grid/ is its other side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, cast

import anywidget
import traitlets

from invwidgets.views.assets import bundle, palettes
from invwidgets.views.cards import HEADLINE, SMALL_CURVE, Card, Picture
from invwidgets.views.packing import to_json
from invwidgets.widgets.tasks import State

# Side by side; the explorer's arrangement, under a headline; or one of the explorer's views alone.
Arrangement: TypeAlias = Literal["flow", "dashboard", "single"]


@dataclass(frozen=True)
class Status:
    """How the work behind the cards is going."""

    state: State
    stale: bool  # whether the cards answer an earlier request
    message: str


class CardGridTraits(TypedDict):
    """What the browser is sent."""

    arrangement: Arrangement
    link: str
    palettes: dict[str, str]
    placeholders: dict[str, str]  # the names and titles of the boxes that await their cards
    cards: list[Card]
    preview: list[Picture]
    status: Status
    opens_images: bool  # whether a click on a picture is a choice
    # The id of the widget whose still picture this grid looks after, and that picture's stamp.
    still: list[str]


class StillReply(TypedDict):
    """The still picture, for a notebook whose own is another."""

    stamp: str
    bundle: dict[str, str]


class PickMessage(TypedDict):
    """A click on a card that is not linked, or on any card's button."""

    card: str
    row: int
    column: int


class CellChoice(TypedDict):
    """A click on a linked matrix, or on curves along the sweep."""

    trait: Literal["cell"]
    value: list[int]


class IndexChoice(TypedDict):
    """A click on linked strips, or on curves along the path."""

    trait: Literal["sparsity", "feature"]
    value: int


class ClassChoice(TypedDict):
    """A click on a linked table."""

    trait: Literal["class_name"]
    value: str | None


class WindowChoice(TypedDict):
    """A click on a button that zooms or pans."""

    trait: Literal["_window"]
    value: list[float]


class ImageChoice(TypedDict):
    """A click on a picture: the name of its image, and its step."""

    trait: Literal["image"]
    value: tuple[str, int]


class StillRequest(TypedDict):
    """Asks for a `StillReply`."""

    still: str


ChoiceMessage: TypeAlias = CellChoice | IndexChoice | ClassChoice | WindowChoice | ImageChoice


class CardGrid(anywidget.AnyWidget):
    """Cards, each in a box with its title and help.

    Args:
        on_pick: Takes a card's name, and the row and column that were clicked on it.
        on_choice: Takes the explorer's trait that a click on a linked card sets, and its value.
        names: The explorer's views to show, for which it is then laid out; by default all cards.
        link: Grids with the same one share their hover.
    """

    # Given as text: from a path, anywidget would watch the file and hold on to every instance.
    _esm = bundle("card_grid.js")
    _css = bundle("card_grid.css")

    arrangement = traitlets.Unicode().tag(sync=True)
    link = traitlets.Unicode().tag(sync=True)
    palettes = traitlets.Dict().tag(sync=True)
    placeholders = traitlets.Dict().tag(sync=True)
    cards = traitlets.List(traitlets.Dict()).tag(sync=True)
    preview = traitlets.List(traitlets.Dict()).tag(sync=True)
    status = traitlets.Dict().tag(sync=True)
    opens_images = traitlets.Bool().tag(sync=True)
    still = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(
        self,
        on_pick: Callable[[str, int, int], None] | None = None,
        on_choice: Callable[[str, Any], None] | None = None,
        names: Sequence[str] | None = None,
        link: str = "",
    ) -> None:
        arrangement: Arrangement = "flow"
        placeholders = {}
        if names:
            from invwidgets.views.analysis import TITLES  # The gallery opens faster without it.

            placeholders = {name: TITLES[name] for name in names}
            arrangement = "single" if len(placeholders) == 1 else "dashboard"
        super().__init__(
            arrangement=arrangement,
            link=link,
            palettes=palettes(),
            placeholders=placeholders,
            status=to_json(Status("working", False, "")),
        )
        self._on_pick, self._on_choice = on_pick, on_choice
        self._names = None if names is None else {HEADLINE, *names}
        if self._names and arrangement == "dashboard":
            self._names.add(SMALL_CURVE)
        self._given: Sequence[Card] | None = None
        self._still: StillReply | None = None
        self.on_msg(self._receive)

    def keep_still(self, widget: str, stamp: str, bundle: dict[str, str]) -> None:
        """Have the output after that `widget` hold the `bundle`, even in a reloaded page."""
        self._still, self.still = {"stamp": stamp, "bundle": bundle}, [widget, stamp]

    def show(self, cards: Sequence[Card] | None, state: State, message: str = "") -> None:
        """Draw `cards`; with None, the old ones stay, faded. The same list is not sent twice.

        `state` is "working", "done", "cancelled" or "error", and `message` shows as an alert.
        """
        with self.hold_sync():
            if cards is not None and cards is not self._given:
                wanted = [card for card in cards if self._names is None or card.name in self._names]
                self.cards, self._given = to_json(wanted), cards
            if self.arrangement == "single" and {c["name"] for c in self.cards} == {HEADLINE}:
                message = message or "This view does not apply to the model's task."
            self.status = to_json(Status(state, cards is None, message))

    def show_shipped(self, traits: dict[str, Any]) -> None:
        """Draw the `cards` and the `preview` that another grid once held, while work goes on."""
        with self.hold_sync():
            self.cards, self.preview, self._given = traits["cards"], traits["preview"], None
            self.status = to_json(Status("working", False, ""))

    def show_preview(self, pictures: Sequence[Picture]) -> None:
        """Show what the model sees, beside the headline. A grid without a headline ignores it."""
        if self.arrangement == "dashboard":
            self.preview = to_json(pictures)

    def close(self) -> None:
        """Remove the widget, and let go of its cards and callbacks."""
        self._given = self._still = self._on_pick = self._on_choice = None
        super().close()

    def __repr__(self) -> str:
        titles = dict.fromkeys(card["title"] for card in self.cards if card["name"] != HEADLINE)
        return f"<invwidgets views: {', '.join(self.placeholders or titles)}>"

    def _receive(self, _: object, message: PickMessage | ChoiceMessage, __: object) -> None:
        if "still" in message:
            self.send(self._still)
        elif "card" in message and self._on_pick:
            pick = cast(PickMessage, message)
            self._on_pick(pick["card"], pick["row"], pick["column"])
        elif "trait" in message and self._on_choice:
            choice = cast(ChoiceMessage, message)
            value = choice["value"]
            self._on_choice(choice["trait"], tuple(value) if isinstance(value, list) else value)
