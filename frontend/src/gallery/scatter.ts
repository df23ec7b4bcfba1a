// Any two columns against each other, with a point for each model.
import { el, fill, place, svg } from "../core/dom";
import { Frame, upward } from "../core/frame";
import { flat } from "../core/packed";
import type { ModelListing } from "../core/protocol";

const SPOTS = 200;
const SHAPES: Record<string, string> = {
  invariant: "m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  variant: "m0-1.2 1.2 2.1h-2.4z",
  inconclusive: "m-.9-.9h1.8v1.8h-1.8z",
};
const shape = (verdict: string, x: number, y: number) =>
  `M${x} ${y}${SHAPES[verdict] ?? SHAPES.inconclusive}`;

export class Scatter {
  readonly frame: Frame;
  readonly legend = el("div", "iw-shapes");
  private readonly canvas = svg("svg", { viewBox: "0 0 100 100" });
  private readonly rings: [HTMLElement, HTMLElement];
  private points = new Map<number, [number, number]>();
  private listing: ModelListing | null = null;
  private selected = -1;

  constructor(
    private readonly names: string[],
    private readonly verdicts: string[],
    pick: (model: number) => void,
  ) {
    this.frame = new Frame("Scatter plot", {
      size: () => [SPOTS, SPOTS],
      start: () => [SPOTS / 2, SPOTS / 2],
      visit: (x, y) => this.point(this.nearest(x, y)),
      leave: () => this.point(-1),
      pick: (x, y) => this.points.size && pick(this.nearest(x, y)),
    });
    this.frame.root.classList.add("iw-square", "iw-scatter");
    this.frame.area.append(this.canvas);
    this.rings = [this.frame.mark("iw-ring iw-kept"), this.frame.mark("iw-ring")];
    for (const verdict of Object.keys(SHAPES)) {
      const sample = svg("svg", { viewBox: "-1.5 -1.5 3 3" });
      sample.append(svg("path", { d: shape(verdict, 0, 0), class: `iw-${verdict}` }));
      this.legend.append(el("span", "", sample, verdict));
    }
  }

  arrange(listing: ModelListing): void {
    const [across, up] = listing.axes;
    const [xs, ys] = [flat(across.positions), flat(up.positions)];
    this.listing = listing;
    this.points = new Map();
    for (const [index, model] of listing.order.entries()) {
      const [x = Number.NaN, y = Number.NaN] = [xs[index], ys[index]];
      if (!Number.isNaN(x + y)) this.points.set(model, [x, 1 - y]);
    }
    const marks = [...this.points].map(([model, [x, y]]) => {
      const verdict = this.verdicts[model] ?? "";
      return svg("path", { d: shape(verdict, 100 * x, 100 * y), class: `iw-${verdict}` });
    });
    fill(this.canvas, ...marks);
    const longest = Math.min(14, Math.max(4, ...up.ticks.map(([, text]) => text.length)));
    this.frame.root.style.setProperty("--left", String(longest));
    this.frame.root.classList.toggle(
      "iw-slanted",
      across.ticks.join("").replace(/[\d.,]/g, "").length > 30,
    );
    this.frame.axes(across.label, across.ticks, up.label, upward(up.ticks));
    this.point(-1);
  }

  select(model: number): void {
    this.selected = model;
    this.point(-1);
  }

  private nearest(x: number, y: number): number {
    let [best, least] = [-1, Number.POSITIVE_INFINITY];
    for (const [model, [left, top]] of this.points) {
      const gap = Math.hypot(left - (x + 0.5) / SPOTS, top - (y + 0.5) / SPOTS);
      if (gap < least) [best, least] = [model, gap];
    }
    return best;
  }

  private point(hovered: number): void {
    for (const [index, ring] of this.rings.entries()) {
      const at = this.points.get(index ? hovered : this.selected);
      place(ring, at ? [at[0] - 0.022, at[1] - 0.022, 0.044, 0.044] : null);
    }
    const model = hovered < 0 ? this.selected : hovered;
    const values = this.listing?.axes.map(({ texts }) => texts[model] || "unknown").join(", ");
    const name = this.names[model];
    this.frame.showReadout(
      ...(name === undefined ? [] : [el("b", "iw-value", name), ` ${values}`]),
    );
  }
}
