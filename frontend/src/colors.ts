import { clamp, el, range } from "./dom";
import type { Scale } from "./snapshot";

export type Rgb = [number, number, number];

/** Maps numbers to colors. A diverging scale goes by signed square root. */
export class Colors {
  private readonly table: Rgb[];

  constructor(
    private readonly scale: Scale,
    hex: string,
    private readonly diverging = false,
  ) {
    const channel = (index: number) => Number.parseInt(hex.slice(2 * index, 2 * index + 2), 16);
    this.table = range(256).map((i) => [channel(3 * i), channel(3 * i + 1), channel(3 * i + 2)]);
  }

  of(value: number): Rgb {
    const { low, high } = this.scale;
    const share = this.diverging
      ? 0.5 + (Math.sign(value) * Math.sqrt(Math.abs(value) / high)) / 2
      : (value - low) / (high - low);
    return this.table[clamp(Math.floor(share * 256), 0, 255)] ?? [0, 0, 0];
  }

  /** A color bar. An end that `values` pass is marked with ≤ or ≥. */
  bar(title: string, format: (value: number) => string, values: number[]): HTMLElement {
    const { low, high } = this.scale;
    const stops = range(33).map((i) => `rgb(${this.table[Math.min(255, 8 * i)]})`);
    const strip = el("div", "iw-bar-strip");
    strip.style.background = `linear-gradient(to right, ${stops})`;
    const marks = this.diverging
      ? [low, low / 4, 0, high / 4, high]
      : [low, (low + high) / 2, high];
    const slack = 1e-6 * (high - low);
    const labels = marks.map((mark, index) => {
      const under = index === 0 && values.some((value) => value < low - slack);
      const over = index === marks.length - 1 && values.some((value) => value > high + slack);
      const label = el("span", "", `${under ? "≤ " : over ? "≥ " : ""}${format(mark)}`);
      label.style.left = `${(100 * index) / (marks.length - 1)}%`;
      return label;
    });
    const ticks = el("div", "iw-bar-ticks", ...labels);
    return el("div", "iw-bar", strip, ticks, el("div", "iw-axis-label", title));
  }
}

/** Fills a canvas with one pixel for each cell; `color` gives RGBA, with y counted from the top. */
export function paint(
  canvas: HTMLCanvasElement,
  width: number,
  height: number,
  color: (x: number, y: number) => number[],
): void {
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) image.data.set(color(x, y), 4 * (y * width + x));
  }
  canvas.width = width;
  canvas.height = height;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

export function isDark(node: HTMLElement): boolean {
  const light = document.body.dataset.jpThemeLight;
  if (light !== undefined) return light === "false";
  const [red = 0] = (getComputedStyle(node).color.match(/[\d.]+/g) ?? []).map(Number);
  return red > 128;
}
