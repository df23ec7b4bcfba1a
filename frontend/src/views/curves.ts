// The two line charts: behavior along the sweep, and associativity along the path.
import { Chart, key, rate } from "../chart";
import { el, place, range } from "../dom";
import { count, fixed, short } from "../format";
import type { Tick } from "../frame";
import { type Cell, unpack } from "../snapshot";
import { sweepTicks, type View } from "../view";

const valueTicks = (format: (value: number) => string): Tick[] =>
  range(5).map((i) => [1 - i / 4, format(i / 4)]);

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
        chart.trace([model.behavior.accuracy, model.behavior.flips]);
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
        chart.trace([curves[1], curves[0]]);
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
