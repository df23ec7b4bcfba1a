import type { Colors } from "./colors";
import { el, fill } from "./dom";
import type { Tick } from "./frame";
import { Shell } from "./shell";
import type { Cell, Model, Snapshot } from "./snapshot";

/** What the pointer or the keyboard is on, in any view. */
export interface Hover {
  cell?: Cell;
  row?: number;
  column?: { model: number; index: number };
}

/** What a view can ask of its board. */
export interface Context {
  snapshot(): Snapshot;
  colors(scale: keyof Snapshot["scales"]): Colors;
  hover(hover: Hover): void;
  choose(
    name: "cell" | "row" | "window" | "class" | "feature",
    value: number | number[] | string | null,
  ): void;
}

/** One model's part of a view. It lasts across snapshots, so focus stays and nothing flickers. */
export interface Plot {
  root: HTMLElement;
  draw(snapshot: Snapshot, model: Model): void;
  point?(snapshot: Snapshot, model: Model, hover: Hover): void;
}

export interface View {
  title: string;
  /** The title, where it depends on the choices. */
  titleOf?(snapshot: Snapshot): string;
  /** Whether it rests on the sparse layers, which need more images than flips and CKA do. */
  fitted?: boolean;
  subtitle(snapshot: Snapshot): string;
  help(snapshot: Snapshot): string;
  plot(context: Context, index: number): Plot;
  legend?(snapshot: Snapshot, context: Context): HTMLElement;
  tools?(context: Context): HTMLElement[];
}

/** A view on the board: its title, its help, a plot for each model, and one legend for all. */
export class Card {
  readonly root: HTMLElement;
  private readonly shell: Shell;
  private readonly body = el("div", "iw-plots");
  private readonly legend = el("div", "iw-legend");
  private readonly plots: { plot: Plot; name: HTMLElement; holder: HTMLElement }[] = [];

  constructor(
    name: string,
    private readonly view: View,
    private readonly context: Context,
  ) {
    this.shell = new Shell(name, view.tools?.(context) ?? [], this.body, this.legend);
    this.shell.describe(view.title, "", "");
    this.root = this.shell.root;
  }

  draw(snapshot: Snapshot): void {
    const { view, plots } = this;
    const title = view.titleOf?.(snapshot) ?? view.title;
    this.shell.describe(title, view.subtitle(snapshot), view.help(snapshot));
    for (const { holder } of plots.splice(snapshot.models.length)) holder.remove();
    for (const [index, model] of snapshot.models.entries()) {
      const { plot, name, holder } = plots[index] ?? this.addPlot(index);
      if (view.fitted && model.waiting) holder.dataset.waiting = model.waiting;
      else delete holder.dataset.waiting;
      fill(name, model.pinned ? `${model.name} (pinned)` : model.name);
      plot.draw(snapshot, model);
    }
    fill(this.legend, view.legend?.(snapshot, this.context) ?? "");
  }

  point(snapshot: Snapshot, hover: Hover): void {
    for (const [index, model] of snapshot.models.entries()) {
      this.plots[index]?.plot.point?.(snapshot, model, hover);
    }
  }

  private addPlot(index: number) {
    const plot = this.view.plot(this.context, index);
    const name = el("div", "iw-model-name");
    const entry = { plot, name, holder: el("div", "iw-plot", name, plot.root) };
    this.plots.push(entry);
    this.body.append(entry.holder);
    return entry;
  }
}

/** Ticks at the middles of the sweep's steps, from left to right. */
export function sweepTicks({ axis }: Snapshot): Tick[] {
  return axis.ticks.map((index) => {
    const text = axis.places[index] ?? "";
    return [(index + 0.5) / axis.places.length, text.slice(0, text.length - axis.unit.length)];
  });
}
