import { clamp, el, range } from "./dom";
import type { Scale } from "./protocol";

/** Maps numbers to colors. A diverging scale goes by signed square root. */
export class Colors {
  private readonly table: string[];

  constructor(
    private readonly scale: Scale,
    hex: string,
    private readonly diverging = false,
  ) {
    this.table = range(256).map((index) => hex.slice(6 * index, 6 * index + 6));
  }

  /** The color as 0xRRGGBBAA. */
  of(value: number, opacity = 255): number {
    const { low, high } = this.scale;
    const share = this.diverging
      ? 0.5 + (Math.sign(value) * Math.sqrt(Math.abs(value) / high)) / 2
      : (value - low) / (high - low);
    const hex = this.table[clamp(Math.floor(share * 256), 0, 255)] ?? "0";
    return 256 * Number.parseInt(hex, 16) + opacity;
  }

  /** A color bar. An end that `arrays` pass is marked with ≤ or ≥. */
  bar(title: string, format: (value: number) => string, arrays: ArrayLike<number>[]): HTMLElement {
    const values = arrays.flatMap((array) => Array.from(array));
    const { low, high } = this.scale;
    const stops = range(33).map((i) => `#${this.table[Math.min(255, 8 * i)]}`);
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

/** Fills a canvas with one pixel for each cell; `color` gives 0xRRGGBBAA, with y counted from the top. */
export function paint(
  canvas: HTMLCanvasElement,
  width: number,
  height: number,
  color: (x: number, y: number) => number,
): void {
  const image = new ImageData(width, height);
  const pixels = new DataView(image.data.buffer);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) pixels.setUint32(4 * (y * width + x), color(x, y));
  }
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** Whether black text reads better than white on a color from `Colors.of`. */
export function isLight(color: number): boolean {
  const [red, green, blue] = [color >>> 24, (color >>> 16) & 255, (color >>> 8) & 255];
  return 0.3 * red + 0.59 * green + 0.11 * blue > 128;
}

/** Whether the theme around `node` is dark. */
export function isDark(node: HTMLElement): boolean {
  const light = document.body.dataset.jpThemeLight;
  if (light !== undefined) return light === "false";
  const [red = 0] = (getComputedStyle(node).color.match(/[\d.]+/g) ?? []).map(Number);
  return red > 128;
}
