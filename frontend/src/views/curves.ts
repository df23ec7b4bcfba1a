// The two line charts: behavior along the sweep, and associativity along the path.
import { el, fill, place, range, svg } from "../dom";
import { count, fixed, percent, short } from "../format";
import { Frame, type Grid, type Tick } from "../frame";
import { type Cell, type Packed, unpack } from "../snapshot";
import { sweepTicks, type View } from "../view";

/** A frame with curves from 0 to 1. Each row of a curve is a value, and maybe its interval. */
class Chart extends Frame {
  private readonly canvas = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });

  constructor(name: string, grid: Grid) {
    super(name, grid);
    this.root.classList.add("iw-chart");
    this.area.append(this.canvas);
  }

  trace(solid: Packed, dashed: Packed): void {
    const rules = svg("path", { class: "iw-rule", d: "M0 .25H1M0 .5H1M0 .75H1" });
    fill(this.canvas, rules, curve(dashed, "iw-dashed"), curve(solid, "iw-solid"));
  }
}

function curve(packed: Packed, className: string): SVGElement {
  const [table, [steps = 0, columns]] = [unpack(packed), packed.shape];
  const known = range(steps).filter((step) => !Number.isNaN(table(step, 0)));
  const points = (column: number) =>
    known.map((step) => `${(step + 0.5) / steps},${1 - table(step, column)}`);
  const group = svg("g", { class: className });
  if (columns === 3) {
    group.append(svg("polygon", { points: [...points(1), ...points(2).reverse()].join(" ") }));
  }
  group.append(svg("polyline", { points: points(0).join(" ") }));
  return group;
}

const valueTicks = (format: (value: number) => string): Tick[] =>
  range(5).map((i) => [1 - i / 4, format(i / 4)]);

const key = (solid: string, dashed: string): HTMLElement =>
  el("div", "iw-key", el("span", "iw-solid", solid), el("span", "iw-dashed", dashed));

function rate(packed: Packed, step: number): (Node | string)[] {
  const [value = Number.NaN, low = 0, high = 0] = range(3).map((i) => unpack(packed)(step, i));
  const interval = Number.isNaN(value) ? "" : ` (${percent(low).slice(0, -1)}–${percent(high)})`;
  return [el("b", "iw-value", percent(value)), interval];
}

export const behavior: View = {
  title: "Behavior",
  subtitle: ({ models }) =>
    `Of ${[...new Set(models.map((m) => m.behavior.source))].join("; and of ")}`,
  help: ({ models }) =>
    "Accuracy, and the share of images that are predicted otherwise than when untransformed. " +
    `The bands are 95 % intervals from ${count(models.at(-1)?.behavior.count ?? 0)} images. ` +
    "An invariant model keeps both lines flat.",
  legend: () => key("accuracy", "flip rate"),
  plot(context) {
    const steps = () => context.snapshot().axis.places.length;
    const cellAt = (x: number): Cell => {
      const { axis, cell } = context.snapshot();
      return [axis.reference ?? cell[0], x];
    };
    const chart = new Chart("Behavior", {
      size: () => [steps(), 1],
      start: () => [context.snapshot().cell[1], 0],
      visit: (x) => context.hover({ cell: cellAt(x) }),
      leave: () => context.hover({}),
      pick: (x) => context.choose("cell", cellAt(x)),
    });
    const lines = [chart.mark("iw-line iw-faint"), chart.mark("iw-line")];
    return {
      root: chart.root,
      draw(snapshot, model) {
        chart.trace(model.behavior.accuracy, model.behavior.flips);
        const shares = valueTicks((value) => String(100 * value));
        chart.axes(snapshot.axis.label, sweepTicks(snapshot), "images (%)", shares);
      },
      point(snapshot, model, hover) {
        const cell = hover.cell ?? snapshot.cell;
        for (const [index, line] of lines.entries()) {
          place(line, [((cell[index] ?? 0) + 0.5) / steps(), 0, 0, 1]);
        }
        const [step, { accuracy, flips }] = [cell[1], model.behavior];
        const at = ` at ${snapshot.axis.places[step]}`;
        if (!model.done[step]) return chart.say(`not computed yet${at}`);
        chart.say(
          Number.isNaN(unpack(accuracy)(step, 0))
            ? el("div", "", "Accuracy is unknown")
            : el("div", "", ...rate(accuracy, step), " right"),
          el("div", "", ...rate(flips, step), ` flip${at}`),
        );
      },
    };
  },
};

export const associativity: View = {
  title: "Associativity",
  fitted: true,
  subtitle: () => "Merged against combined layers",
  help: () =>
    "Merge the layers of all transforms, keeping each weight's greatest magnitude or greatest " +
    "value. For an invariant model, that equals the layers fitted on all transforms at once. The " +
    "curves show how far apart the two are at each λ, and 0 is perfect.",
  legend: () => key("by magnitude", "by max"),
  plot(context, index) {
    const rows = () => context.snapshot().models[index]?.layers.lambdas.length ?? 1;
    const chart = new Chart("Associativity", {
      size: () => [rows(), 1],
      start: () => [context.snapshot().row, 0],
      visit: (row) => context.hover({ row }),
      leave: () => context.hover({}),
      pick: (row) => context.choose("row", row),
    });
    const line = chart.mark("iw-line");
    return {
      root: chart.root,
      draw(_, { associativity: { curves }, layers: { lambdas } }) {
        chart.trace(curves[1], curves[0]);
        const shown = new Set(range(5).map((i) => Math.round((i * (rows() - 1)) / 4)));
        const ticks = [...shown].map(
          (row): Tick => [(row + 0.5) / rows(), short(lambdas[row] ?? 0, 2)],
        );
        chart.axes("λ (sparse to dense)", ticks, "cosine divergence", valueTicks(short));
      },
      point(snapshot, { associativity: { curves, scores }, layers }, hover) {
        const row = hover.row ?? snapshot.row;
        place(line, [(row + 0.5) / rows(), 0, 0, 1]);
        const numbers = (merge: 0 | 1, name: string) =>
          el(
            "div",
            "",
            el("b", "iw-value", fixed(scores[merge])),
            ` by ${name}; ${fixed(unpack(curves[merge])(row, 0), 2)}`,
            ` at λ = ${short(layers.lambdas[row] ?? 0, 2)}`,
          );
        chart.say(numbers(1, "magnitude"), numbers(0, "max"));
      },
    };
  },
};
