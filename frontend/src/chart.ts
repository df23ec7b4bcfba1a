// Line charts of one or two curves.
import { el, fill, range, svg } from "./dom";
import { percent } from "./format";
import { Frame, type Grid } from "./frame";
import { type Packed, unpack } from "./snapshot";

const STYLES = ["iw-solid", "iw-dashed"];

/** A frame with curves. Each row of a curve is a value, and maybe its interval. */
export class Chart extends Frame {
  private readonly canvas = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });

  constructor(name: string, grid: Grid) {
    super(name, grid);
    this.root.classList.add("iw-chart");
    this.area.append(this.canvas);
  }

  /** The first curve is solid, and lies over the dashed second. */
  trace(curves: Packed[], bounds: [number, number] = [0, 1]): void {
    const rules = svg("path", { class: "iw-rule", d: "M0 .25H1M0 .5H1M0 .75H1" });
    const lines = curves.map((each, index) => curve(each, STYLES[index] ?? "", bounds));
    fill(this.canvas, rules, ...lines.reverse());
  }
}

function curve(packed: Packed, className: string, [low, high]: [number, number]): SVGElement {
  const [table, [steps = 0, columns]] = [unpack(packed), packed.shape];
  const known = range(steps).filter((step) => !Number.isNaN(table(step, 0)));
  const points = (column: number) =>
    known.map((step) => `${(step + 0.5) / steps},${(high - table(step, column)) / (high - low)}`);
  const group = svg("g", { class: className });
  if (columns === 3) {
    group.append(svg("polygon", { points: [...points(1), ...points(2).reverse()].join(" ") }));
  }
  group.append(svg("polyline", { points: points(0).join(" ") }));
  return group;
}

export const key = (...names: string[]): HTMLElement =>
  el("div", "iw-key", ...names.map((name, index) => el("span", STYLES[index], name)));

export function rate(packed: Packed, step: number): (Node | string)[] {
  const [value = Number.NaN, low = 0, high = 0] = range(3).map((i) => unpack(packed)(step, i));
  const bare = Number.isNaN(value) || packed.shape[1] === 1;
  const interval = bare ? "" : ` (${percent(low).slice(0, -1)}–${percent(high)})`;
  return [el("b", "iw-value", percent(value)), interval];
}
