// The cards with axes: a square matrix, strips of sparse layers, and curves.
import { Chart, key, rate } from "../chart";
import { Colors, isDark, paint } from "../colors";
import { el, fill, place, range } from "../dom";
import { count, fixed, short } from "../format";
import { Frame, type Tick } from "../frame";
import { flat, unpack } from "../snapshot";
import type { CurvesCard, Drawing, MatrixCard, Outside, Steps, StripsCard } from "./cards";

const ticksOf = ({ ticks, places }: Steps): Tick[] =>
  ticks.map(([step, text]) => [(step + 0.5) / places.length, text]);

export function matrix(first: MatrixCard, outside: Outside): Drawing<MatrixCard> {
  let card = first;
  const size = () => card.steps.places.length;
  const frame = new Frame(card.title, {
    size: () => [size(), size()],
    start: () => [0, 0],
    visit: (x, y) => point([x, y]),
    leave: () => point(null),
    pick() {},
  });
  const [canvas, legend] = [el("canvas"), el("div", "iw-legend")];
  frame.root.classList.add("iw-square");
  frame.area.classList.add("iw-hatched");
  frame.area.append(canvas);
  const [across, down] = [frame.mark("iw-band"), frame.mark("iw-band")];
  const outline = frame.mark("iw-selected");
  const valueAt = (x: number, y: number) => unpack(card.values)(size() - 1 - y, x);

  function point(spot: [number, number] | null): void {
    const [row, column] = card.cell ?? [size() >> 1, size() - 1];
    const [x, y] = spot ?? [column, size() - 1 - row];
    place(outline, card.cell && [column / size(), 1 - (row + 1) / size(), 1 / size(), 1 / size()]);
    const { places } = card.steps;
    place(across, spot && [0, y / size(), 1, 1 / size()]);
    place(down, spot && [x / size(), 0, 1 / size(), 1]);
    const value = fixed(Math.round(100 * valueAt(x, y)) / 100, 2);
    frame.say(el("b", "iw-value", value), ` ${places[size() - 1 - y]} against ${places[x]}`);
  }

  return {
    root: el("div", "", frame.root, legend),
    draw(next) {
      card = next;
      const colors = new Colors(card.scale, outside.palettes[card.scale.colors] ?? "");
      paint(canvas, size(), size(), (x, y) =>
        Number.isNaN(valueAt(x, y)) ? 0 : colors.of(valueAt(x, y)),
      );
      const ticks = ticksOf(card.steps);
      const upward = ticks.map(([position, text]): Tick => [1 - position, text]);
      frame.axes(card.steps.label, ticks, card.steps.label, upward);
      fill(legend, colors.bar(card.quantity, short, [flat(card.values)]));
      point(null);
    },
  };
}

export function strips(first: StripsCard, outside: Outside): Drawing<StripsCard> {
  let card = first;
  const size = (): [number, number] => [card.weights.shape[2] ?? 1, card.weights.shape[1] ?? 1];
  const parts = card.titles.map(() => {
    const frame = new Frame(card.title, {
      size,
      start: () => [card.column ?? 0, card.row ?? 0],
      visit: (x, y) => point([x, y]),
      leave: () => point(null),
      pick: (x, y) => outside.pick(card.name, y, x),
    });
    const canvas = el("canvas");
    frame.area.append(canvas);
    const marks = [frame.mark("iw-row"), frame.mark("iw-guide"), frame.mark("iw-chosen")] as const;
    return { frame, canvas, marks };
  });
  const legend = el("div", "iw-legend");
  const stack = el("div", "iw-strips", ...parts.map(({ frame }) => frame.root));

  function point(spot: [number, number] | null): void {
    const [columns, rows] = size();
    for (const [strip, { frame, marks }] of parts.entries()) {
      const column = (x: number | null | undefined, mark: HTMLElement) =>
        place(mark, x === null || x === undefined ? null : [x / columns, 0, 1 / columns, 1]);
      place(marks[0], card.row === null ? null : [0, card.row / rows, 1, 1 / rows]);
      column(spot?.[0], marks[1]);
      column(card.column, marks[2]);
      const numbers = el("span");
      if (spot) {
        const [x, y] = spot;
        const name = card.features ? ` feature ${card.features[x]}` : "";
        const weight = el("b", "iw-value", short(unpack(card.weights)(strip, y, x), 2));
        numbers.append(weight, name, card.off.includes(x) ? ", off" : "");
      }
      frame.say(el("span", "iw-strip-title", card.titles[strip] ?? ""), numbers);
    }
  }

  return {
    root: el("div", "iw-filling", stack, legend),
    draw(next) {
      card = next;
      const [[columns, rows], weights, off] = [size(), unpack(card.weights), new Set(card.off)];
      const name = isDark(stack) ? "dark diverging" : card.scale.colors;
      const colors = new Colors(card.scale, outside.palettes[name] ?? "", true);
      const ends = [...new Set([0, rows - 1])];
      const lambdas = ends.map((y): Tick => [(y + 0.5) / rows, short(card.lambdas[y] ?? 0, 2)]);
      const marked = new Set(range(5).map((i) => Math.round((i * (columns - 1)) / 4)));
      const ranks = [...marked].map((x): Tick => [(x + 0.5) / columns, count(x + 1)]);
      for (const [strip, { frame, canvas }] of parts.entries()) {
        paint(canvas, columns, rows, (x, y) => {
          const weight = weights(strip, y, x);
          return off.has(x) ? 0x80808080 : weight ? colors.of(weight) : 0;
        });
        const last = strip === parts.length - 1;
        frame.axes(last ? card.label : "", last ? ranks : [], "λ", lambdas);
      }
      const title = "weight (square-root scale)";
      fill(
        legend,
        colors.bar(title, (value) => short(value, 2), [flat(card.weights)]),
      );
      point(null);
    },
  };
}

export function curves(first: CurvesCard): Drawing<CurvesCard> {
  let card = first;
  const steps = () => card.steps.places.length;
  const chart = new Chart(card.title, {
    size: () => [steps(), 1],
    start: () => [steps() - 1, 0],
    visit: point,
    leave: () => point(card.step ?? steps() - 1),
    pick() {},
  });
  const [line, legend] = [chart.mark("iw-line"), el("div", "iw-legend")];

  function point(step: number): void {
    place(line, [(step + 0.5) / steps(), 0, 0, 1]);
    const lines = card.curves.map((curve, index) => {
      const plain = el("b", "iw-value", fixed(unpack(curve)(step, 0)));
      const numbers = card.percent ? rate(curve, step) : [plain];
      const at = index === card.curves.length - 1 ? ` at ${card.steps.places[step]}` : "";
      return el("div", "", ...numbers, ` ${card.names[index]}${at}`);
    });
    chart.say(...lines);
  }

  return {
    root: el("div", "iw-filling", chart.root, legend),
    draw(next) {
      card = next;
      const [[low, high], unit] = [card.range, card.percent ? 100 : 1];
      const ticks = range(5).map(
        (i): Tick => [1 - i / 4, short(Number((unit * (low + (i / 4) * (high - low))).toFixed(9)))],
      );
      chart.trace(card.curves, card.range);
      chart.axes(card.steps.label, ticksOf(card.steps), card.label, ticks);
      chart.root.style.setProperty("--left", String(Math.max(...ticks.map(([, t]) => t.length))));
      fill(legend, card.names.length > 1 ? key(...card.names) : "");
      point(card.step ?? steps() - 1);
    },
  };
}
