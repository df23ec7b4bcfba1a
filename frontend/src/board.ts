import { Colors, isDark } from "./colors";
import { el, fill } from "./dom";
import { showStatus } from "./host";
import type { Cell, Shot, Snapshot, Status } from "./snapshot";
import { Card, type Context, type Hover, type View } from "./view";
import { classes } from "./views/classes";
import { associativity, behavior } from "./views/curves";
import { fragile } from "./views/fragile";
import { images, thumbnail } from "./views/images";
import { layers } from "./views/layers";
import { cka, matrix, transfer } from "./views/matrices";
import { badge, check, checkBadge, verdict } from "./views/verdict";

const VIEWS = {
  matrix,
  layers,
  cka,
  classes,
  images,
  fragile,
  behavior,
  associativity,
  transfer,
  check,
  verdict,
};

export type ViewName = keyof typeof VIEWS;

/** Lays out views, and draws snapshots on them. It knows nothing of Jupyter. */
export class Board {
  readonly root = el("div", "iw-board iw-empty");
  private readonly alert = el("div", "iw-alert");
  private readonly headline = el("div", "iw-headline");
  private readonly shots = el("div", "iw-preview");
  private readonly cards: Card[];
  private snapshot: Snapshot | null = null;
  private hover: Hover = {};

  constructor(
    names: ViewName[],
    palettes: Record<string, string>,
    outside: Pick<Context, "hover" | "choose">,
  ) {
    const snapshot = () => {
      if (!this.snapshot) throw new Error("There is no snapshot yet.");
      return this.snapshot;
    };
    const context: Context = {
      snapshot,
      hover: outside.hover,
      choose: (name, value) => {
        outside.choose(name, value);
        // The outline moves at once, even while the kernel is busy with a cell.
        if (name === "cell") this.pointAt({ ...snapshot(), cell: value as Cell });
      },
      colors: (key) => {
        const scale = snapshot().scales[key];
        const diverging = key === "weights";
        const name = diverging && isDark(this.root) ? "dark diverging" : scale.colors;
        return new Colors(scale, palettes[name] ?? "", diverging);
      },
    };
    this.cards = names.map((name) => new Card(name, VIEWS[name] satisfies View, context));
    const grid = el("div", "iw-grid", ...this.cards.map((card) => card.root));
    this.root.append(this.alert, el("div", "iw-top", this.headline, this.shots), grid);
    this.root.classList.add(names.length > 1 ? "iw-whole" : "iw-single");
  }

  draw(snapshot: Snapshot | null = this.snapshot): void {
    this.root.classList.toggle("iw-dark", isDark(this.root));
    if (!snapshot) return;
    if (snapshot.axis.places.length !== this.snapshot?.axis.places.length) this.hover = {};
    this.snapshot = snapshot;
    this.root.classList.remove("iw-empty");
    this.root.classList.toggle("iw-comparing", snapshot.models.length > 1);
    const lines = snapshot.models.map((model) => {
      const about = el("span", "iw-about", model.summary);
      about.title = model.summary;
      const badges = el("div", "", badge(model), model.check ? checkBadge(model.check) : "");
      return el("div", "", el("div", "", el("b", "iw-name", model.name), about), badges);
    });
    fill(this.headline, ...lines);
    for (const card of this.cards) card.draw(snapshot);
    this.pointAt(snapshot);
  }

  preview(shots: Shot[]): void {
    const figures = shots.map(({ place, picture }) => {
      const figure = el("figure", "", thumbnail(picture, `What the model sees at ${place}`));
      figure.append(el("figcaption", "", place));
      figure.tabIndex = 0;
      return figure;
    });
    fill(this.shots, ...(shots.length ? [el("span", "", "The model sees"), ...figures] : []));
  }

  show(status: Status): void {
    showStatus(this.root, this.alert, status);
  }

  point(hover: Hover): void {
    this.hover = hover;
    if (this.snapshot) this.pointAt(this.snapshot);
  }

  private pointAt(snapshot: Snapshot): void {
    this.snapshot = snapshot;
    for (const card of this.cards) card.point(snapshot, this.hover);
  }
}
