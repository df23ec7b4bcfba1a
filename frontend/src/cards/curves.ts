// A solid curve and maybe a dashed one. Each row of a curve is a value, and maybe its interval.
import { clamp, el, fill, place, range, svg } from "../core/dom";
import { fixed, percent, rounded, short } from "../core/format";
import { Frame, type Tick } from "../core/frame";
import { unpack } from "../core/packed";
import type { CurvesCard, PackedArray } from "../core/protocol";
import { type Cell, type Chart, type Context, type Renderer, ticksOf } from "./renderer";

const STYLES = ["iw-solid", "iw-dashed"];

const restingStep = (card: CurvesCard) => card.step ?? card.steps.names.length - 1;

function trace(card: CurvesCard, curve: PackedArray, index: number): SVGElement {
  const [values, [steps = 0, columns], [low, high]] = [unpack(curve), curve.shape, card.range];
  const height = (value: number) => (high - value) / (high - low);
  const known = range(steps).filter((step) => !Number.isNaN(values(step, 0)));
  const points = (column: number) =>
    known.map((step) => {
      const y = height(values(step, column));
      return `${(step + 0.5) / steps},${clamp(y, 0, 1)}`;
    });
  const group = svg("g", { class: STYLES[index] ?? "" });
  if (card.dotted && index === 0) {
    const ends = columns === 3 ? points(2) : [];
    const bars = ends.map((end, at) => `M${points(1)[at]}L${end}`);
    const dots = points(0).map((point) => `M${point}h0`);
    group.append(svg("path", { class: "iw-bars", d: bars.join("") }));
    group.append(svg("path", { class: "iw-dots", d: dots.join("") }));
  } else if (columns === 3) {
    group.append(svg("polygon", { points: [...points(1), ...points(2).reverse()].join(" ") }));
  }
  group.append(svg("polyline", { points: points(0).join(" ") }));
  return group;
}

/** One curve's numbers at `step`. */
function describe(card: CurvesCard, curve: PackedArray, index: number, step: number): HTMLElement {
  const [value = Number.NaN, low = 0, high = 0] = range(3).map((i) => unpack(curve)(step, i));
  const [name = "", score] = [card.names[index], card.scores[index]];
  const at = ` at ${card.steps.names[step]}`;
  const line = (number: string, rest: string) => el("div", "", el("b", "iw-value", number), rest);
  if (score !== undefined) return line(fixed(score), ` ${name}; ${fixed(value, 2)}${at}`);
  if (Number.isNaN(value)) return el("div", "iw-unknown", `${name} is unknown`);
  const placed = card.dotted ? 0 : card.curves.length - 1;
  const ending = ` ${card.short_names[index] ?? name}${index === placed ? at : ""}`;
  if (!card.percent && (card.dotted || card.digits === 1)) {
    const interval = curve.shape[1] === 3 ? ` (${rounded(low, 1)} to ${rounded(high, 1)})` : "";
    return line(rounded(value, 1), interval + ending);
  }
  if (!card.percent) return line(fixed(value), ending);
  const interval = curve.shape[1] === 3 ? ` (${percent(low).slice(0, -1)}–${percent(high)})` : "";
  return line(percent(value), interval + ending);
}

function chart(context: Context<CurvesCard>): Chart<CurvesCard> {
  const alongSweep = () => context.card().along === "sweep";
  const cellAt = (x: number): Cell => [
    context.card().reference ?? context.card().other_step ?? 0,
    x,
  ];
  const frame = new Frame(context.card().title, {
    size: () => [context.card().steps.names.length, 1],
    start: () => [restingStep(context.card()), 0],
    visit: (x) => context.hover(alongSweep() ? { cell: cellAt(x) } : { row: x }),
    leave: () => context.hover({}),
    pick(x) {
      if (!context.card().linked) return;
      context.choose(
        alongSweep() ? { trait: "cell", value: cellAt(x) } : { trait: "sparsity", value: x },
      );
    },
  });
  const canvas = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  frame.root.classList.add("iw-chart");
  frame.area.append(canvas);
  const [faintLine, line] = [frame.mark("iw-line iw-faint"), frame.mark("iw-line")];

  return {
    root: frame.root,
    draw(card) {
      const rules = svg("path", { class: "iw-rule", d: "M0 .25H1M0 .5H1M0 .75H1" });
      const traces = card.curves.map((each, index) => trace(card, each, index));
      fill(canvas, rules, ...traces.reverse());
      const [[low, high], unit] = [card.range, card.percent ? 100 : 1];
      const ticks = range(5).map(
        (i): Tick => [1 - i / 4, short(Number((unit * (low + (i / 4) * (high - low))).toFixed(9)))],
      );
      frame.axes(card.steps.label, ticksOf(card.steps), card.label, ticks);
      frame.root.style.setProperty("--left", `${Math.max(...ticks.map(([, t]) => t.length))}`);
    },
    point(card, hover) {
      const steps = card.steps.names.length;
      const hovered = card.along === "sweep" ? hover.cell?.[1] : hover.row;
      const step = hovered !== undefined && hovered < steps ? hovered : restingStep(card);
      const other = card.other_step === null ? null : (hover.cell?.[0] ?? card.other_step);
      place(line, [(step + 0.5) / steps, 0, 0, 1]);
      place(faintLine, other === null ? null : [(other + 0.5) / steps, 0, 0, 1]);
      if (card.pending.includes(step))
        frame.showReadout(`not computed yet at ${card.steps.names[step]}`);
      else
        frame.showReadout(...card.curves.map((curve, index) => describe(card, curve, index, step)));
    },
  };
}

export const curves: Renderer<CurvesCard> = {
  chart,
  legend(_, context) {
    const { names, waiting } = context.card();
    if (waiting) return "";
    const entries = names.map((name, index) => el("span", STYLES[index], name));
    return names.length > 1 ? el("div", "iw-key", ...entries) : "";
  },
};
