// Three paths of sparse layers, one above the other: a row for each λ, a column for each feature.
import { paint } from "../colors";
import { button, clamp, el, place, range } from "../dom";
import { count, fixed, short } from "../format";
import { Frame, type Tick } from "../frame";
import { flat, type Model, type Snapshot, unpack } from "../snapshot";
import type { Context, Hover, Plot, View } from "../view";

const FEWEST_SHOWN = 12;

const sizeOf = (model?: Model): [columns: number, rows: number] => [
  model?.weights.shape[2] ?? 1,
  model?.weights.shape[1] ?? 1,
];

function rankTicks(edges: number[]): Tick[] {
  const columns = edges.length - 1;
  const shown = new Set(range(5).map((i) => Math.round((i * (columns - 1)) / 4)));
  return [...shown].map((column) => [
    (column + 0.5) / columns,
    count(column === columns - 1 ? (edges[columns] ?? 0) : (edges[column] ?? 0) + 1),
  ]);
}

function describe(model: Model, strip: number, row: number, column: number) {
  const at = [strip, row, column] as const;
  const weight = unpack(model.weights)(...at);
  if (Number.isNaN(weight)) return ["not computed yet"];
  if (weight === 0) return [el("b", "iw-value", "0")];
  const name = model.classNames[unpack(model.layers.classes)(...at)];
  const feature = unpack(model.layers.features)(...at);
  return [el("b", "iw-value", fixed(weight)), ` feature ${feature} → ${name}`];
}

function plot(context: Context, index: number): Plot {
  const strips = range(3).map((strip) => {
    const frame = new Frame("Sparse layers", {
      size: () => sizeOf(context.snapshot().models[index]),
      start: () => [0, context.snapshot().row],
      visit: (x, row) => context.hover({ row, column: { model: index, index: x } }),
      leave: () => context.hover({}),
      pick(column, row) {
        const { models } = context.snapshot();
        const features = index === models.length - 1 && models[index]?.layers.features;
        context.choose("row", row);
        if (features) context.choose("feature", unpack(features)(strip, row, column));
      },
    });
    const canvas = el("canvas");
    frame.area.append(canvas);
    const marks = { row: frame.mark("iw-row"), down: frame.mark("iw-guide") };
    return { frame, canvas, ...marks, title: "" };
  });

  function draw(snapshot: Snapshot, model: Model): void {
    const [columns, rows] = sizeOf(model);
    const [weights, colors] = [unpack(model.weights), context.colors("weights")];
    const { lambdas, edges, used, width } = model.layers;
    const ends = [...new Set([0, rows - 1])];
    const lambdaTicks = ends.map((row): Tick => [(row + 0.5) / rows, short(lambdas[row] ?? 0, 2)]);
    const pooled = (edges[columns] ?? 0) - (edges[0] ?? 0) > columns ? ", pooled" : "";
    const label = `features by entry (${count(used)} of ${count(width)} used${pooled})`;
    const done = model.done.filter(Boolean).length;
    const titles = [
      done < model.done.length ? `combined, ${done} so far` : "combined",
      ...snapshot.cell.map((step) => `at ${snapshot.axis.places[step]}`),
    ];
    for (const [strip, part] of strips.entries()) {
      paint(part.canvas, columns, rows, (x, y) => {
        const weight = weights(strip, y, x);
        return weight ? colors.of(weight) : 0;
      });
      const last = strip === strips.length - 1;
      part.frame.axes(last ? label : "", last ? rankTicks(edges) : [], "λ", lambdaTicks);
      part.title = titles[strip] ?? "";
    }
  }

  function point(snapshot: Snapshot, model: Model, hover: Hover): void {
    const [columns, rows] = sizeOf(model);
    const row = hover.row ?? snapshot.row;
    // A column of another model is another feature.
    const column = hover.column?.model === index ? hover.column.index : null;
    for (const [strip, part] of strips.entries()) {
      place(part.row, [0, row / rows, 1, 1 / rows]);
      part.row.classList.toggle("iw-hovered", hover.row !== undefined);
      place(part.down, column === null ? null : [column / columns, 0, 1 / columns, 1]);
      const { lambdas, perClass } = model.layers;
      const idle = `λ = ${short(lambdas[row] ?? 0)}: ${short(perClass[row] ?? 0, 2)} features a class`;
      const numbers = column !== null ? describe(model, strip, row, column) : strip ? [] : [idle];
      part.frame.say(el("span", "iw-strip-title", part.title), el("span", "", ...numbers));
    }
  }

  return { root: el("div", "iw-strips", ...strips.map(({ frame }) => frame.root)), draw, point };
}

function tools(context: Context): HTMLElement[] {
  const move = (zoom: number, shift: number) => () => {
    const { window, models } = context.snapshot();
    const narrowest = Math.min(1, FEWEST_SHOWN / Math.max(...models.map((m) => m.layers.used)));
    const width = clamp((window[1] - window[0]) * zoom, narrowest, 1);
    const start = clamp(window[0] + shift * width, 0, 1 - width);
    context.choose("window", [start, Math.min(1, start + width)]);
  };
  return [
    button("‹", "Earlier features", move(1, -0.5)),
    button("›", "Later features", move(1, 0.5)),
    button("+", "Zoom in on the features", move(0.5, 0)),
    button("−", "Zoom out", move(2, 0)),
  ];
}

export const layers: View = {
  title: "Sparse layers",
  fitted: true,
  subtitle({ models }) {
    const name = models.at(-1)?.layerClass ?? null;
    return name === null ? "The strongest weight of any class" : `The weights of ${name}`;
  },
  help: () =>
    "Each strip is one path of layers: a row for each λ, sparsest on top, and a column for each " +
    "feature, in the order in which they enter the combined path. The top strip is fitted on " +
    "all transforms at once, and the others at the selected cell's two values. An invariant " +
    "model shows the same pattern three times. Where features are pooled, a column shows the " +
    "strongest weight among neighbors; zoom in to separate them. In a live explorer, a click " +
    "chooses that λ and opens that feature.",
  legend(snapshot, context) {
    const values = snapshot.models.map((model) => flat(model.weights));
    return context.colors("weights").bar("weight (square-root scale)", (v) => short(v, 2), values);
  },
  tools,
  plot,
};
