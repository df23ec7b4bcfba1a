// A colored cell for each number. Row 0 is at the bottom, so the diagonal runs up to the right.
import { Colors, isLight, paint } from "../core/colors";
import { el, fill, place, range } from "../core/dom";
import { fixed, percent, rounded, short } from "../core/format";
import { Frame, upward } from "../core/frame";
import { flat, unpack } from "../core/packed";
import type { MatrixCard } from "../core/protocol";
import { type Cell, type Chart, type Context, type Renderer, ticksOf } from "./renderer";

const FADED = 170;
// Up to this many columns, a matrix of layers writes the numbers in its cells.
const NUMBERED_COLUMNS = 13;

const sizeOf = (card: MatrixCard): [columns: number, rows: number] => [
  card.columns.names.length,
  card.rows.names.length,
];

const isComputed = (card: MatrixCard, [row, column]: Cell) =>
  !card.pending_rows.includes(row) && !card.pending_columns.includes(column);

/** For each step, the nearest one that is computed. */
function nearest(steps: number, pending: number[]): number[] {
  const known = range(steps).filter((step) => !pending.includes(step));
  return range(steps).map((step) =>
    known.reduce((a, b) => (Math.abs(b - step) < Math.abs(a - step) ? b : a), known[0] ?? 0),
  );
}

/** Tells the style sheet how much room the names of the layers need. */
function fitNames(card: MatrixCard, box: HTMLElement): void {
  const [columns, rows] = sizeOf(card);
  const longest = (names: string[]) => Math.min(30, Math.max(...names.map((n) => n.length)));
  const sizes = {
    rows,
    columns,
    left: longest(card.rows.names),
    below: longest(card.columns.names),
  };
  for (const [name, size] of Object.entries(sizes)) box.style.setProperty(`--${name}`, `${size}`);
  box.classList.add("iw-heatmap");
  box.classList.toggle("iw-named", card.layout === "layers");
  box.classList.toggle("iw-upright", card.layout === "layers" && sizes.below * columns > 60);
}

function chart(context: Context<MatrixCard>): Chart<MatrixCard> {
  const size = () => sizeOf(context.card());
  const cellAt = (x: number, y: number): Cell => [size()[1] - 1 - y, x];
  const resting = (): Cell => context.card().cell ?? [size()[1] - 1, size()[0] - 1];
  const frame = new Frame(context.card().title, {
    size,
    start: () => [resting()[1], size()[1] - 1 - resting()[0]],
    visit: (x, y) => context.hover({ cell: cellAt(x, y) }),
    leave: () => context.hover({}),
    pick(x, y) {
      if (context.card().linked) context.choose({ trait: "cell", value: cellAt(x, y) });
      else context.pick(...cellAt(x, y));
    },
  });
  const [canvas, numbers] = [el("canvas"), el("div", "iw-numbers")];
  numbers.setAttribute("aria-hidden", "true");
  frame.area.append(canvas, numbers);
  const [across, down] = [frame.mark("iw-band"), frame.mark("iw-band")];
  const outline = frame.mark("iw-selected");

  return {
    root: frame.root,
    draw(card) {
      const [[columns, rows], values] = [sizeOf(card), unpack(card.values)];
      const colors = new Colors(card.scale, context.palette(card.scale.colors));
      const nearRow = nearest(rows, card.pending_rows);
      const nearColumn = nearest(columns, card.pending_columns);
      paint(canvas, columns, rows, (x, y) => {
        const row = rows - 1 - y;
        const [i = row, j = x] = [nearRow[row], nearColumn[x]];
        const value = values(i, j);
        return Number.isNaN(value) ? 0 : colors.of(value, i === row && j === x ? 255 : FADED);
      });
      const complete = card.pending_rows.length + card.pending_columns.length === 0;
      frame.area.classList.toggle("iw-hatched", complete);
      frame.root.classList.toggle("iw-square", card.layout === "square");
      const [xTicks, yTicks] = [ticksOf(card.columns), upward(ticksOf(card.rows))];
      frame.axes(card.columns.label, xTicks, card.rows.label, yTicks);
      if (card.layout === "square") return;
      fitNames(card, context.box);
      const labels = range(columns <= NUMBERED_COLUMNS ? rows * columns : 0).map((index) => {
        const value = values(...cellAt(index % columns, Math.floor(index / columns)));
        if (Number.isNaN(value)) return el("span");
        const look = isLight(colors.of(value)) ? "iw-on-light" : "";
        return el("span", look, rounded(value, card.digits));
      });
      fill(numbers, ...labels);
    },
    point(card, { cell }) {
      const [columns, rows] = sizeOf(card);
      const [width, height] = [1 / columns, 1 / rows];
      const top = (row: number) => 1 - (row + 1) * height;
      // The matrix may have shrunk under the pointer.
      const hovered = cell && cell[0] < rows && cell[1] < columns ? cell : null;
      const [i, j] = hovered ?? resting();
      place(outline, card.cell && [card.cell[1] * width, top(card.cell[0]), width, height]);
      place(across, hovered && [0, top(i), 1, height]);
      place(down, hovered && [j * width, 0, width, 1]);
      const value = unpack(card.values)(i, j);
      const number = card.percent
        ? percent(value)
        : card.quantized || card.digits < 2
          ? rounded(value, card.digits)
          : fixed(value);
      const name = card.cell_name.replace(
        /\{(row|column)\}/g,
        (_, side) => (side === "row" ? card.rows.names[i] : card.columns.names[j]) ?? "",
      );
      const shown = isComputed(card, [i, j]) ? number : "not computed yet";
      frame.showReadout(el("b", "iw-value", shown), ` ${name}`);
    },
  };
}

export const matrix: Renderer<MatrixCard> = {
  chart,
  legend(cards, context) {
    const card = context.card();
    const colors = new Colors(card.scale, context.palette(card.scale.colors));
    const format = (value: number) => (card.percent ? percent(value, 0) : short(value));
    const values = cards.map((each) => flat(each.values));
    return colors.bar(card.quantity, format, values);
  },
};
