// A small matrix for each model. All are cut from one picture, so hundreds scroll like a few.
import { Colors } from "../core/colors";
import { clamp, el, fill } from "../core/dom";
import { short } from "../core/format";
import { bytesOf } from "../core/packed";
import type { ModelListing, Sprite } from "../core/protocol";

const SIGNS: Record<string, string> = {
  invariant: "✓",
  variant: "✕",
  inconclusive: "?",
  disputed: "?",
  failed: "!",
};

export class Tiles {
  readonly root = el("div", "iw-tiles");
  readonly legend = el("div", "iw-legend");
  private readonly tiles: { root: HTMLElement; picture: HTMLElement; caption: HTMLElement }[];
  private order: number[] = [];
  private selected = -1;
  private url = "";

  constructor(
    names: string[],
    shortNames: string[],
    verdicts: string[],
    pick: (model: number, reveal: boolean) => void,
  ) {
    const prefix = `iw-${Math.random().toString(36).slice(2)}`;
    this.tiles = names.map((name, model) => {
      const [picture, caption, verdict] = [el("div"), el("span"), verdicts[model] ?? ""];
      const sign = el("b", "", SIGNS[verdict] ?? "");
      const label = el("span", "iw-tile-name", el("bdi", "", shortNames[model] ?? name));
      const root = el("div", `iw-tile iw-${verdict}`, picture, label, sign, caption);
      Object.assign(root, { id: `${prefix}-${model}`, title: `${name}: ${verdict}` });
      root.setAttribute("role", "option");
      // The first half of a double click scrolls, so the second would land on another tile.
      root.addEventListener("click", ({ detail }) => detail <= 1 && pick(model, true));
      return { root, picture, caption };
    });
    this.root.tabIndex = 0;
    this.root.setAttribute("role", "listbox");
    this.root.setAttribute(
      "aria-label",
      "Models. Arrow keys select, and Enter shows the evidence.",
    );
    this.root.addEventListener("keydown", (event) => {
      const columns = getComputedStyle(this.root).gridTemplateColumns.split(" ").length;
      const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
      const step = { ...steps, Enter: 0 }[event.key];
      if (step === undefined) return;
      const position = clamp(this.order.indexOf(this.selected) + step, 0, this.order.length - 1);
      const model = this.order[position];
      if (model !== undefined) pick(model, step === 0);
      event.preventDefault();
      event.stopPropagation();
    });
  }

  paint({ png, grid: [columns, rows], scale, palette, extremes, quantity }: Sprite): void {
    this.release();
    this.url = URL.createObjectURL(new Blob([bytesOf(png)], { type: "image/png" }));
    this.root.style.setProperty("--sprite", `url(${this.url})`);
    this.root.style.setProperty("--extent", `${100 * columns}% ${100 * rows}%`);
    for (const [model, { picture }] of this.tiles.entries()) {
      const x = (model % columns) / Math.max(1, columns - 1);
      const y = Math.floor(model / columns) / Math.max(1, rows - 1);
      picture.style.backgroundPosition = `${100 * x}% ${100 * y}%`;
    }
    fill(this.legend, new Colors(scale, palette).bar(quantity, short, [extremes]));
  }

  arrange({ order, captions }: ModelListing): void {
    for (const [model, tile] of this.tiles.entries()) fill(tile.caption, captions[model] ?? "");
    if (String(order) === String(this.order) && order.length) return;
    this.order = order;
    const shown = order.flatMap((model) => this.tiles[model]?.root ?? []);
    this.root.replaceChildren(...(shown.length ? shown : [el("p", "", "No model passes.")]));
    this.root.scrollTop = 0;
  }

  select(model: number): void {
    this.tiles[this.selected]?.root.removeAttribute("aria-selected");
    this.selected = model;
    const tile = this.tiles[model]?.root;
    tile?.setAttribute("aria-selected", "true");
    this.root.setAttribute("aria-activedescendant", tile?.id ?? "");
    if (!tile?.isConnected) return;
    // Only the tiles move; scrollIntoView would move the notebook too.
    const lowest = tile.offsetTop + tile.offsetHeight + 4 - this.root.clientHeight;
    this.root.scrollTop = clamp(this.root.scrollTop, lowest, tile.offsetTop - 4);
  }

  release(): void {
    if (this.url) URL.revokeObjectURL(this.url);
  }
}
