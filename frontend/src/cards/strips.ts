// Paths of sparse layers, one above the other: a row for each λ, and a column for each feature.
import { Colors, isDark, paint } from "../core/colors";
import { button, clamp, el, fill, place, range } from "../core/dom";
import { count, fixed, short } from "../core/format";
import { Frame, type Tick } from "../core/frame";
import { flat, unpack } from "../core/packed";
import type { StripsCard } from "../core/protocol";
import type { Chart, Context, Renderer } from "./renderer";

const SWITCHED_OFF = 0x80808080;

const sizeOf = ({ weights }: StripsCard): [columns: number, rows: number] => [
  weights.shape[2] ?? 1,
  weights.shape[1] ?? 1,
];

function colorsOf(context: Context<StripsCard>): Colors {
  const { scale } = context.card();
  const name = isDark(context.box) ? "dark diverging" : scale.colors;
  return new Colors(scale, context.palette(name), true);
}

function rankTicks(card: StripsCard): Tick[] {
  const [columns] = sizeOf(card);
  const edge = (index: number) => card.edges[index] ?? index;
  const shown = new Set(range(5).map((i) => Math.round((i * (columns - 1)) / 4)));
  return [...shown].map((column) => [
    (column + 0.5) / columns,
    count(column === columns - 1 ? edge(columns) : edge(column) + 1),
  ]);
}

/** A weight, and whose it is. */
function describe(card: StripsCard, ...at: [strip: number, row: number, column: number]) {
  const weight = unpack(card.weights)(...at);
  if (Number.isNaN(weight)) return ["not computed yet"];
  const number = el("b", "iw-value", weight && !card.quantized ? fixed(weight) : short(weight, 2));
  // Where features and classes share a column, a weight of 0 is nobody's.
  if (!card.features || (card.classes && weight === 0)) return [number];
  const target = card.classes ? ` → ${card.class_names[unpack(card.classes)(...at)]}` : "";
  const off = card.off.includes(at[2]) ? ", off" : "";
  return [number, ` feature ${unpack(card.features)(...at)}${target}${off}`];
}

function createStrip(context: Context<StripsCard>, strip: number) {
  const frame = new Frame(context.card().title, {
    size: () => sizeOf(context.card()),
    start: () => [context.card().column ?? 0, context.card().row ?? 0],
    visit: (index, row) => context.hover({ row, column: { pinned: context.card().pinned, index } }),
    leave: () => context.hover({}),
    pick(column, row) {
      const { linked, pinned, features } = context.card();
      if (!linked) return context.pick(row, column);
      context.choose({ trait: "sparsity", value: row });
      if (features && !pinned) {
        context.choose({ trait: "feature", value: unpack(features)(strip, row, column) });
      }
    },
  });
  const canvas = el("canvas");
  frame.area.append(canvas);
  return {
    frame,
    canvas,
    rowMark: frame.mark("iw-row"),
    guide: frame.mark("iw-guide"),
    outline: frame.mark("iw-outline"),
  };
}

function chart(context: Context<StripsCard>): Chart<StripsCard> {
  const root = el("div", "iw-strips");
  let strips: ReturnType<typeof createStrip>[] = [];
  return {
    root,
    draw(card) {
      if (strips.length !== card.titles.length) {
        strips = card.titles.map((_, index) => createStrip(context, index));
        root.replaceChildren(...strips.map(({ frame }) => frame.root));
      }
      const [[columns, rows], weights, off] = [
        sizeOf(card),
        unpack(card.weights),
        new Set(card.off),
      ];
      const colors = colorsOf(context);
      const ends = [...new Set([0, rows - 1])];
      const lambdas = ends.map((y): Tick => [(y + 0.5) / rows, short(card.lambdas[y] ?? 0, 2)]);
      for (const [strip, { frame, canvas }] of strips.entries()) {
        paint(canvas, columns, rows, (x, y) => {
          const weight = weights(strip, y, x);
          return off.has(x) ? SWITCHED_OFF : weight ? colors.of(weight) : 0;
        });
        const last = strip === strips.length - 1;
        frame.axes(last ? card.label : "", last ? rankTicks(card) : [], "λ", lambdas);
      }
    },
    point(card, hover) {
      const [columns, rows] = sizeOf(card);
      const row = hover.row ?? card.row;
      const column = hover.column?.pinned === card.pinned ? hover.column.index : null;
      const hovered = column !== null && column < columns ? column : null;
      const placeColumn = (mark: HTMLElement, x: number | null) =>
        place(mark, x === null ? null : [x / columns, 0, 1 / columns, 1]);
      for (const [strip, { frame, rowMark, guide, outline }] of strips.entries()) {
        // Only in a linked card does a click move the marked row, so only there does the pointer.
        const marked = card.linked ? row : card.row;
        place(rowMark, marked === null ? null : [0, marked / rows, 1, 1 / rows]);
        rowMark.classList.toggle("iw-hovered", card.linked && hover.row !== undefined);
        placeColumn(guide, hovered);
        placeColumn(outline, card.column);
        const numbers = el("span");
        if (row !== null && hovered !== null) fill(numbers, ...describe(card, strip, row, hovered));
        else if (row !== null && strip === 0) fill(numbers, card.row_names[row] ?? "");
        frame.showReadout(el("span", "iw-strip-title", card.titles[strip] ?? ""), numbers);
      }
    },
  };
}

function tools(context: Context<StripsCard>): HTMLElement[] {
  if (!context.card().zoom) return [];
  const move = (factor: number, shift: number) => () => {
    const { zoom } = context.card();
    if (!zoom) return;
    const [first, last] = zoom.window;
    const width = clamp((last - first) * factor, zoom.narrowest, 1);
    const start = clamp(first + shift * width, 0, 1 - width);
    context.choose({ trait: "_window", value: [start, Math.min(1, start + width)] });
  };
  return [
    button("‹", "Earlier features", move(1, -0.5)),
    button("›", "Later features", move(1, 0.5)),
    button("+", "Zoom in on the features", move(0.5, 0)),
    button("−", "Zoom out", move(2, 0)),
  ];
}

export const strips: Renderer<StripsCard> = {
  chart,
  tools,
  legend(cards, context) {
    const values = cards.map((card) => flat(card.weights));
    return colorsOf(context).bar("weight (square-root scale)", (v) => short(v, 2), values);
  },
};
