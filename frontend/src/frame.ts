import { clamp, el, fill } from "./dom";

/** A label, at a fraction of the axis from the left or from the top. */
export type Tick = [position: number, text: string];

/** A grid of spots that the pointer and the arrow keys can visit. y counts from the top. */
export interface Grid {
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

  constructor(name: string, grid: Grid) {
    this.root.append(this.readout, this.yLabel, this.yTicks, this.area, this.xTicks, this.xLabel);
    this.area.tabIndex = 0;
    this.area.setAttribute("role", "application");
    this.area.setAttribute("aria-label", `${name}. Arrow keys move, and Enter selects.`);
    this.listen(grid);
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

  say(...parts: (Node | string)[]): void {
    fill(this.readout, ...parts);
  }

  /** A box over the plot, to be moved with `place`. */
  mark(className: string): HTMLElement {
    const mark = el("div", `iw-mark ${className}`);
    mark.hidden = true;
    this.area.append(mark);
    return mark;
  }

  private listen(grid: Grid): void {
    const { area, readout } = this;
    let cursor: [number, number] | null = null;
    const within = (x: number, y: number): [number, number] => {
      const [columns, rows] = grid.size();
      return [clamp(Math.floor(x), 0, columns - 1), clamp(Math.floor(y), 0, rows - 1)];
    };
    const under = (event: MouseEvent) => {
      const [columns, rows] = grid.size();
      const { left, top, width, height } = area.getBoundingClientRect();
      const [x, y] = [(event.clientX - left) / width, (event.clientY - top) / height];
      return within(x * columns, y * rows);
    };
    const leave = () => {
      cursor = null;
      grid.leave();
    };
    area.addEventListener("pointermove", (event) => {
      cursor = under(event);
      grid.visit(...cursor);
    });
    area.addEventListener("pointerleave", leave);
    area.addEventListener("click", (event) => grid.pick(...under(event)));
    // Only the plot in focus speaks, or a screen reader would read all linked ones at each move.
    area.addEventListener("focus", () => readout.setAttribute("aria-live", "polite"));
    area.addEventListener("blur", () => {
      readout.removeAttribute("aria-live");
      leave();
    });
    area.addEventListener("keydown", (event) => {
      const [x, y] = cursor ?? grid.start();
      const move = ARROWS[event.key];
      if (move) {
        cursor = within(x + move[0], y + move[1]);
        grid.visit(...cursor);
      } else if (event.key === "Enter" || event.key === " ") {
        grid.pick(...within(x, y));
      } else {
        return;
      }
      event.preventDefault();
      event.stopPropagation();
    });
  }
}
