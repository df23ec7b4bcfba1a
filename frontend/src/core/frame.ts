import { clamp, el, fill } from "./dom";

/** A label, at a fraction of the axis from the left or from the top. */
export type Tick = [position: number, text: string];

/** `ticks` that were counted from the bottom, for a vertical axis. */
export const upward = (ticks: Tick[]): Tick[] =>
  ticks.map(([position, text]) => [1 - position, text]);

/** A grid of spots that the pointer and the arrow keys can visit. y counts from the top. */
export interface Spots {
  size(): [columns: number, rows: number];
  start(): [x: number, y: number];
  visit(x: number, y: number): void;
  leave(): void;
  pick(x: number, y: number): void;
}

const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** A plot area with axes, laid out by CSS alone, and a line of numbers above it. */
export class Frame {
  readonly area = el("div", "iw-area");
  private readonly readout = el("div", "iw-readout");
  private readonly xTicks = el("div", "iw-x-ticks");
  private readonly yTicks = el("div", "iw-y-ticks");
  private readonly xLabel = el("div", "iw-axis-label iw-x-label");
  private readonly yLabel = el("div", "iw-axis-label iw-y-label");
  readonly root = el("div", "iw-frame");

  constructor(name: string, spots: Spots) {
    this.root.append(this.readout, this.yLabel, this.yTicks, this.area, this.xTicks, this.xLabel);
    this.area.tabIndex = 0;
    this.area.setAttribute("role", "application");
    this.area.setAttribute("aria-label", `${name}. Arrow keys move, and Enter selects.`);
    this.listen(spots);
  }

  axes(xLabel: string, xTicks: Tick[], yLabel: string, yTicks: Tick[]): void {
    const labels = (ticks: Tick[], side: "left" | "top") =>
      ticks.map(([position, text]) => {
        const label = el("span", "", text);
        label.style[side] = `${100 * position}%`;
        return label;
      });
    fill(this.xLabel, xLabel);
    fill(this.yLabel, yLabel);
    fill(this.xTicks, ...labels(xTicks, "left"));
    this.xTicks.classList.toggle("iw-can-thin", xTicks.length > 3 && xTicks.length % 2 === 1);
    fill(this.yTicks, ...labels(yTicks, "top"));
  }

  /** Sets the line of numbers. */
  showReadout(...parts: (Node | string)[]): void {
    fill(this.readout, ...parts);
  }

  /** A box over the plot, to be moved with `place`. */
  mark(className: string): HTMLElement {
    const mark = el("div", `iw-mark ${className}`);
    mark.hidden = true;
    this.area.append(mark);
    return mark;
  }

  private listen(spots: Spots): void {
    const { area, readout } = this;
    let cursor: [number, number] | null = null;
    const within = (x: number, y: number): [number, number] => {
      const [columns, rows] = spots.size();
      return [clamp(Math.floor(x), 0, columns - 1), clamp(Math.floor(y), 0, rows - 1)];
    };
    const under = (event: MouseEvent) => {
      const [columns, rows] = spots.size();
      const { left, top, width, height } = area.getBoundingClientRect();
      const [x, y] = [(event.clientX - left) / width, (event.clientY - top) / height];
      return within(x * columns, y * rows);
    };
    const leave = () => {
      cursor = null;
      spots.leave();
    };
    area.addEventListener("pointermove", (event) => {
      cursor = under(event);
      spots.visit(...cursor);
    });
    area.addEventListener("pointerleave", leave);
    area.addEventListener("click", (event) => spots.pick(...under(event)));
    // Only the plot in focus speaks, or a screen reader would read all linked ones at each move.
    area.addEventListener("focus", () => readout.setAttribute("aria-live", "polite"));
    area.addEventListener("blur", () => {
      readout.removeAttribute("aria-live");
      leave();
    });
    area.addEventListener("keydown", (event) => {
      const [x, y] = cursor ?? spots.start();
      const move = ARROWS[event.key];
      if (move) {
        cursor = within(x + move[0], y + move[1]);
        spots.visit(...cursor);
      } else if (event.key === "Enter" || event.key === " ") {
        spots.pick(...within(x, y));
      } else {
        return;
      }
      event.preventDefault();
      event.stopPropagation();
    });
  }
}
