// A cloud of points, colored by their order.
import { Colors } from "../core/colors";
import { fill, range, svg } from "../core/dom";
import { fixed, short } from "../core/format";
import { Frame, type Tick } from "../core/frame";
import { unpack } from "../core/packed";
import type { PointsCard } from "../core/protocol";
import type { Renderer } from "./renderer";

// The pointer and the arrow keys move on a grid of this many spots a side.
const SPOTS = 100;

/** Each point from 0 to 1, from the top left. */
function positions({ points, limit }: PointsCard): [left: number, top: number][] {
  const values = unpack(points);
  return range(points.shape[0] ?? 0).map((index) => [
    0.5 + values(index, 0) / (2 * limit),
    0.5 - values(index, 1) / (2 * limit),
  ]);
}

export const points: Renderer<PointsCard> = {
  chart(context) {
    const frame = new Frame(context.card().title, {
      size: () => [SPOTS, SPOTS],
      start: () => [SPOTS / 2, SPOTS / 2],
      visit(x, y) {
        const gaps = positions(context.card()).map(([left, top]) =>
          Math.hypot(left - (x + 0.5) / SPOTS, top - (y + 0.5) / SPOTS),
        );
        context.hover({ point: gaps.indexOf(Math.min(...gaps)) });
      },
      leave: () => context.hover({}),
      pick() {},
    });
    const canvas = svg("svg", { viewBox: "0 0 1 1" });
    frame.root.classList.add("iw-square", "iw-cloud");
    frame.area.append(canvas);
    return {
      root: frame.root,
      draw({ limit }) {
        const ticks = (sign: number) =>
          range(5).map((i): Tick => [i / 4, short(sign * limit * (i / 2 - 1))]);
        frame.axes("dimension 1", ticks(1), "dimension 2", ticks(-1));
      },
      point(card, { point }) {
        const colors = new Colors(card.scale, context.palette(card.scale.colors));
        const dots = positions(card).map(([x, y], index) => {
          const color = `#${colors.of(index).toString(16).padStart(8, "0")}`;
          const r = index === point ? "0.03" : "0.015";
          return svg("circle", { cx: `${x}`, cy: `${y}`, r, fill: color });
        });
        fill(canvas, svg("path", { class: "iw-rule", d: "M0 .5H1M.5 0V1" }), ...dots);
        if (point === undefined) return frame.showReadout(`${dots.length} points`);
        const [x, y] = range(2).map((axis) => fixed(unpack(card.points)(point, axis), 2));
        frame.showReadout(`point ${point + 1} at (${x}, ${y})`);
      },
    };
  },
};
