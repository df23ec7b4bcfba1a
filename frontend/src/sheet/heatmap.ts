// A table of similarities with named rows. Row 0 is at the bottom.
import { Colors, paint } from "../colors";
import { el, fill, place, range } from "../dom";
import { fixed, short } from "../format";
import { Frame, type Tick } from "../frame";
import { type Cell, flat, unpack } from "../snapshot";
import type { Drawing, HeatmapCard, Outside } from "./cards";

const NUMBERED_COLUMNS = 13;

function isLight(color: number): boolean {
  const [red, green, blue] = [color >>> 24, (color >>> 16) & 255, (color >>> 8) & 255];
  return 0.3 * red + 0.59 * green + 0.11 * blue > 128;
}

export function heatmap(first: HeatmapCard, outside: Outside): Drawing<HeatmapCard> {
  let card = first;
  let hovered: Cell | null = null;
  const cellAt = (x: number, y: number): Cell => [card.rows.length - 1 - y, x];
  const resting = (): Cell => card.selected ?? [card.rows.length - 1, card.columns.length - 1];
  const frame = new Frame(card.title, {
    size: () => [card.columns.length, card.rows.length],
    start: () => [resting()[1], card.rows.length - 1 - resting()[0]],
    visit: (x, y) => point(cellAt(x, y)),
    leave: () => point(null),
    pick: (x, y) => outside.pick(card.name, ...cellAt(x, y)),
  });
  const [canvas, numbers, legend] = [el("canvas"), el("div", "iw-numbers"), el("div", "iw-legend")];
  numbers.setAttribute("aria-hidden", "true");
  frame.area.append(canvas, numbers);
  const [across, down] = [frame.mark("iw-band"), frame.mark("iw-band")];
  const selected = frame.mark("iw-selected");
  const root = el("div", "iw-heatmap", frame.root, legend);

  function point(cell: Cell | null): void {
    hovered = cell;
    const [width, height] = [1 / card.columns.length, 1 / card.rows.length];
    const top = (row: number) => 1 - (row + 1) * height;
    const [i, j] = cell ?? resting();
    const chosen = card.selected;
    place(selected, chosen && [chosen[1] * width, top(chosen[0]), width, height]);
    place(across, cell && [0, top(i), 1, height]);
    place(down, cell && [j * width, 0, width, 1]);
    const value = card.done[j] ? fixed(unpack(card.values)(i, j)) : "not computed yet";
    const between = card.ticks ? "at" : "against";
    frame.say(el("b", "iw-value", value), ` ${card.rows[i]} ${between} ${card.columns[j]}`);
  }

  return {
    root,
    draw(next) {
      if (String(next.values.shape) !== String(card.values.shape)) hovered = null;
      card = next;
      const [rows, columns, table] = [card.rows.length, card.columns.length, unpack(card.values)];
      const colors = new Colors(card.scale, outside.palettes[card.scale.colors] ?? "");
      const valueAt = (x: number, y: number) => table(...cellAt(x, y));
      paint(canvas, columns, rows, (x, y) =>
        Number.isNaN(valueAt(x, y)) ? 0 : colors.of(valueAt(x, y)),
      );
      const cells = range(columns <= NUMBERED_COLUMNS ? rows * columns : 0).map((index) => {
        const value = valueAt(index % columns, Math.floor(index / columns));
        if (Number.isNaN(value)) return el("span");
        const text = fixed(Math.round(100 * value) / 100, 2);
        return el("span", isLight(colors.of(value)) ? "iw-on-light" : "", text);
      });
      fill(numbers, ...cells);
      frame.area.classList.toggle("iw-hatched", card.done.every(Boolean));
      const longest = (names: string[]) => Math.min(30, Math.max(...names.map((n) => n.length)));
      const sizes = { rows, columns, left: longest(card.rows), below: longest(card.columns) };
      for (const [name, size] of Object.entries(sizes)) {
        root.style.setProperty(`--${name}`, String(size));
      }
      root.classList.toggle("iw-named", !card.ticks);
      root.classList.toggle("iw-upright", !card.ticks && sizes.below * columns > 60);
      const ticks = card.ticks ?? [...card.columns.entries()];
      frame.axes(
        card.labels[0],
        ticks.map(([index, text]): Tick => [(index + 0.5) / columns, text]),
        card.labels[1],
        card.rows.map((name, index): Tick => [1 - (index + 0.5) / rows, name]),
      );
      fill(legend, colors.bar(card.quantity, short, [flat(card.values)]));
      point(hovered);
    },
  };
}
