// The playground's point clouds and bars.
import { Colors } from "../colors";
import { clamp, el, fill, range, svg } from "../dom";
import { fixed, short } from "../format";
import { Frame, type Tick } from "../frame";
import { unpack } from "../snapshot";
import type { BarsCard, Drawing, Outside, PointsCard } from "./cards";

const SPOTS = 100;

export function points(first: PointsCard, outside: Outside): Drawing<PointsCard> {
  let card = first;
  let hovered: number | null = null;
  const count = () => card.points.shape[0] ?? 0;
  /** From 0 to 1, from the top left. */
  const position = (index: number): [number, number] => {
    const table = unpack(card.points);
    return [0.5 + table(index, 0) / (2 * card.reach), 0.5 - table(index, 1) / (2 * card.reach)];
  };
  const hover = (detail: number | null) =>
    outside.hover.dispatchEvent(new CustomEvent("point", { detail }));
  const frame = new Frame(card.title, {
    size: () => [SPOTS, SPOTS],
    start: () => [SPOTS / 2, SPOTS / 2],
    visit(x, y) {
      const gaps = range(count()).map((index) => {
        const [left, top] = position(index);
        return Math.hypot(left - (x + 0.5) / SPOTS, top - (y + 0.5) / SPOTS);
      });
      hover(gaps.indexOf(Math.min(...gaps)));
    },
    leave: () => hover(null),
    pick() {},
  });
  const canvas = svg("svg", { viewBox: "0 0 1 1" });
  frame.root.classList.add("iw-square", "iw-cloud");
  frame.area.append(canvas);

  function draw(): void {
    const colors = new Colors(card.scale, outside.palettes[card.scale.colors] ?? "");
    const dots = range(count()).map((index) => {
      const [cx, cy] = position(index).map(String) as [string, string];
      const color = `#${colors.of(index).toString(16).padStart(8, "0")}`;
      return svg("circle", { cx, cy, r: index === hovered ? "0.03" : "0.015", fill: color });
    });
    fill(canvas, svg("path", { class: "iw-rule", d: "M0 .5H1M.5 0V1" }), ...dots);
    const ticks = (sign: number) =>
      range(5).map((i): Tick => [i / 4, short(sign * card.reach * (i / 2 - 1))]);
    frame.axes("dimension 1", ticks(1), "dimension 2", ticks(-1));
    const table = unpack(card.points);
    const at = (index: number) => `(${fixed(table(index, 0), 2)}, ${fixed(table(index, 1), 2)})`;
    frame.say(hovered === null ? `${count()} points` : `point ${hovered + 1} at ${at(hovered)}`);
  }

  outside.hover.addEventListener("point", (event) => {
    hovered = (event as CustomEvent<number | null>).detail;
    draw();
  });
  return {
    root: frame.root,
    draw(next) {
      card = next;
      draw();
    },
  };
}

export function bars(): Drawing<BarsCard> {
  const root = el("div", "iw-scores");
  root.setAttribute("aria-live", "polite");
  return {
    root,
    draw(card) {
      const rows = card.bars.map(([name, value]) => {
        const bar = el("div");
        bar.style.width = `${100 * clamp(value ?? 0, 0, 1)}%`;
        const text = fixed(value === null ? null : Math.round(1000 * value) / 1000);
        const track = el("div", "iw-track", bar);
        return el("div", "iw-score", el("span", "", name), el("b", "iw-value", text), track);
      });
      fill(root, ...rows);
    },
  };
}
