"""Cards: each is one titled chart, as plain data.

Every kind has one renderer for the browser, in frontend/src/cards/, and one in `mpl`. After a
change to a field, run `python -m scripts.protocol`, and then `npm run build` in frontend/.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from invwidgets.modalities.previews import data_url
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array
from invwidgets.views.packing import Curves, Floats, Notes, OptionalIndices
from invwidgets.views.scales import Scale, tick_indices

# A text card of this name is drawn above the others, as a model's name and answer, and a
# card of curves of the second name small beside it.
HEADLINE, SMALL_CURVE = "headline", "loss"


@dataclass(frozen=True)
class Steps:
    """An axis of evenly spaced steps."""

    label: str
    names: Sequence[str]  # of every step
    ticks: Sequence[tuple[int, str]]  # the steps that are labelled, with their labels

    @classmethod
    def of(cls, axis: Axis, prefix: str = "") -> Self:
        """The steps of a sweep. `prefix` goes before the axis's label."""
        ticks = [(step, axis.number(step)) for step in tick_indices(len(axis.values))]
        return cls(prefix + axis.label, axis.value_labels, ticks)

    @classmethod
    def named(cls, label: str, names: Sequence[str]) -> Self:
        """Steps that are all labelled, such as a network's layers."""
        return cls(label, names, list(enumerate(names)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Card:
    """What every kind has. Cards of one name share a box, with the last one's title and help."""

    name: str
    title: str
    subtitle: str = ""
    help: str
    notes: Notes = ()  # shown below the chart
    span: float = 1  # its width, against the other cards'
    model: str = ""  # whose it is, which shows where cards share a box
    pinned: bool = False  # whether that is the pinned model
    folded: bool = False  # whether only its title shows, until that is clicked
    waiting: str = ""  # why the chart is hidden for now
    # Linked cards share their hover, and a click on one sets a trait of the explorer.
    linked: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixCard(Card):
    """A colored cell for each number, with row 0 at the bottom."""

    kind: Literal["matrix"] = "matrix"
    values: Floats  # (rows, columns); NaN where undefined or not yet computed
    rows: Steps
    columns: Steps
    quantity: str
    scale: Scale
    # "square" is a sweep against itself. The others write the numbers in their cells, and have
    # layers for rows; their columns are a sweep ("profile") or layers too ("layers").
    layout: Literal["square", "profile", "layers"] = "square"
    cell: tuple[int, int] | None = None  # the one that is outlined
    cell_name: str = "{row} against {column}"
    percent: bool = False
    digits: int = 2  # after the point, of the numbers in the cells
    quantized: bool = False  # whether the values are good to only two digits
    pending_rows: Sequence[int] = ()  # those that are not computed yet
    pending_columns: Sequence[int] = ()


@dataclass(frozen=True)
class Zoom:
    """Which part of the features a card's strips show, in fractions of them all."""

    window: tuple[float, float]
    narrowest: float


@dataclass(frozen=True, eq=False, kw_only=True)
class StripsCard(Card):
    """Paths of sparse layers, one above the other, with a row for each λ."""

    kind: Literal["strips"] = "strips"
    weights: Floats  # (strips, k, columns); NaN for a path that is not yet computed
    titles: Sequence[str]  # of each strip
    lambdas: Sequence[float]
    label: str  # of the axis of columns
    scale: Scale
    quantized: bool = False  # whether the weights are good to only two digits
    features: OptionalIndices = None  # (strips, k, columns): whose weight each is
    classes: OptionalIndices = None  # (strips, k, columns): into `class_names`
    class_names: Sequence[str] = ()
    edges: Sequence[int] = ()  # (columns + 1,): each column's first rank, if not its own number
    row_names: Sequence[str] = ()
    off: Sequence[int] = ()  # the columns that are switched off
    row: int | None = None  # the one that is marked
    column: int | None = None  # the one that is outlined
    zoom: Zoom | None = None  # with it, the card has buttons to zoom and pan


@dataclass(frozen=True, eq=False, kw_only=True)
class CurvesCard(Card):
    """A solid curve, and maybe a dashed one."""

    kind: Literal["curves"] = "curves"
    curves: Curves  # each (steps, 1), or (steps, 3) with the ends of an interval
    names: Sequence[str]
    short_names: Sequence[str] = ()  # for the line of numbers, if `names` would not fit there
    scores: Sequence[float | None] = ()  # one number that sums up each curve
    steps: Steps
    along: Literal["sweep", "path"] = "sweep"  # whether a step is a transform's value or a λ
    label: str  # of the vertical axis
    range: tuple[float, float] = (0, 1)
    percent: bool = True
    digits: int = 3  # after the point, of the numbers that are not in percent
    dotted: bool = False  # whether each step is a dot, with its interval as a bar
    pending: Sequence[int] = ()  # the steps that are not computed yet
    step: int | None = None  # the one whose numbers show; None is the last
    other_step: int | None = None  # a fainter line: the row of the explorer's cell
    reference: int | None = None  # the row of the cell that a click selects


@dataclass(frozen=True, kw_only=True)
class Picture:
    """One image, or the text of an item that is none."""

    url: str | None  # from `data_url`; None where a saved result does not keep it
    description: str  # for those who cannot see it
    caption: str = ""
    marked: bool = False  # whether the caption is underlined as wrong
    item: str = ""  # the name of its image, which a click may open at the `step`
    step: int = 0


@dataclass(frozen=True, kw_only=True)
class PictureGroup:
    """Images that belong together, such as one image at several values."""

    title: str
    pictures: Sequence[Picture]
    details: Sequence[str] = ()
    tooltip: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class PicturesCard(Card):
    """Groups of images."""

    kind: Literal["pictures"] = "pictures"
    groups: Sequence[PictureGroup]
    # A group is a row under `columns` ("rows"), a tile below its title ("tiles"), or an image
    # beside its title and details ("list").
    layout: Literal["rows", "tiles", "list"] = "rows"
    columns: Sequence[str] = ()
    legend: Sequence[tuple[str, str]] = ()  # the name and the color of each class in masks
    summary: tuple[str, str] | None = None  # a number, and the words that follow it


def picture_rows(
    pixels: Array,
    rows: Sequence[str],
    columns: Sequence[str],
    captions: Sequence[Sequence[str]],
    marked: Sequence[Sequence[bool]] | None = None,
) -> list[PictureGroup]:
    """The groups of a `PicturesCard`, from uint8 `pixels` (rows, columns, 1 or 3, h, w)."""
    return [
        PictureGroup(
            title=title,
            pictures=[
                Picture(
                    url=data_url(pixels[row, column]),
                    description=f"{title}, {column_name}" if title else column_name,
                    caption=captions[row][column],
                    marked=marked is not None and marked[row][column],
                )
                for column, column_name in enumerate(columns)
            ],
        )
        for row, title in enumerate(rows)
    ]


BadgeLabel: TypeAlias = Literal[
    "invariant",
    "variant",
    "disputed",
    "within",
    "outside",
    "inconclusive",
    "provisional",
    "inapplicable",
]


@dataclass(frozen=True)
class Badge:
    """A judgement. Its `label` gives it a sign and a color."""

    label: BadgeLabel
    text: str
    outlined: bool = False  # the quieter look, for a list of many


@dataclass(frozen=True, eq=False, kw_only=True)
class TextCard(Card):
    """Badges and a summary, a list of reasons, and paragraphs."""

    kind: Literal["text"] = "text"
    badges: Sequence[Badge] = ()
    lines: Notes = ()  # the summary, and then the reasons
    paragraphs: Sequence[str] = ()
    button: str = ""  # the caption of a button, whose click picks the card


@dataclass(frozen=True, eq=False, kw_only=True)
class TableCard(Card):
    """Rows of text. In a linked one, each row is a class that a click selects."""

    kind: Literal["table"] = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    checked: Sequence[bool] | None = None  # with it, each row has a box, and can be picked
    selected: int | None = None
    bars: Sequence[float] = ()  # a share from 0 to 1 to draw after each row
    tooltips: Sequence[str] = ()


ValueState: TypeAlias = Literal["gains", "holds", "breaks", "open", "reference"]


@dataclass(frozen=True)
class RangeValue:
    """One tested value of a transform, and what is shown of it."""

    name: str
    state: ValueState
    tooltip: str


@dataclass(frozen=True, kw_only=True)
class RangeRow:
    """One transform of an audit."""

    number: int  # what a click on it picks, wherever it stands
    name: str
    badge: Badge
    values: Sequence[RangeValue]
    names_values: bool  # whether each is named, or only the first and the last
    loss: Sequence[float] | None  # the positions of the loss, and of its interval's ends
    summary: str
    selected: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class RangesCard(Card):
    """A row for each transform, with its values and its loss. Positions run from 0 to 1."""

    kind: Literal["ranges"] = "ranges"
    rows: Sequence[RangeRow]
    key: Sequence[tuple[ValueState, str]]  # what each kind of box means
    label: str  # of the axis of losses
    ticks: Sequence[tuple[float, str]]
    limit: float  # its position


@dataclass(frozen=True, eq=False, kw_only=True)
class PointsCard(Card):
    """A cloud of points, colored by their order."""

    kind: Literal["points"] = "points"
    points: Floats  # (n, 2)
    limit: float  # both axes go this far to each side of 0
    scale: Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class BarsCard(Card):
    """Named scores from 0 to 1."""

    kind: Literal["bars"] = "bars"
    bars: Sequence[tuple[str, float | None]]  # None where undefined
