import { rendererOf } from "../cards";
import type { Chart, Context, Hover, Renderer } from "../cards/renderer";
import { Box } from "../core/box";
import { el, fill } from "../core/dom";
import type { Card, ChoiceMessage, PickMessage } from "../core/protocol";

/** Where the grid's cards report to: the kernel, or the offline page. */
export interface Listener {
  /** The hover of a linked card, which must come back to `CardGrid.point`. */
  hover(hover: Hover): void;
  pick(message: PickMessage): void;
  choose(message: ChoiceMessage): void;
}

/** One card in a view. */
class Panel implements Context<Card> {
  readonly root: HTMLElement;
  private readonly chart: Chart<Card>;
  private readonly model = el("div", "iw-model-name");
  private hovered: Hover = {};

  constructor(
    private shown: Card,
    readonly box: HTMLElement,
    private readonly palettes: Record<string, string>,
    private readonly listener: Listener,
  ) {
    this.chart = rendererOf(shown.kind).chart(this);
    this.root = el("div", "iw-plot", this.model, this.chart.root);
  }

  card = () => this.shown;
  palette = (name: string) => this.palettes[name] ?? "";
  hover = (hover: Hover) => (this.shown.linked ? this.listener.hover(hover) : this.point(hover));
  pick = (row: number, column: number) =>
    this.listener.pick({ card: this.shown.name, row, column });
  choose = (message: ChoiceMessage) => this.listener.choose(message);

  draw(card: Card): void {
    this.shown = card;
    if (card.waiting) this.root.dataset.waiting = card.waiting;
    else delete this.root.dataset.waiting;
    fill(this.model, card.pinned ? `${card.model} (pinned)` : card.model);
    this.chart.draw(card);
    this.point(this.hovered);
  }

  point(hover: Hover): void {
    this.hovered = hover;
    this.chart.point?.(this.shown, hover);
  }
}

/** The cards of one name and kind, side by side in one box, with one legend. */
export class View {
  readonly root: HTMLElement;
  private readonly box: Box;
  private readonly body = el("div", "iw-plots");
  private readonly legend = el("div", "iw-legend");
  private readonly notes = el("div", "iw-notes");
  private readonly renderer: Renderer<Card>;
  private readonly panels: Panel[] = [];

  constructor(
    first: Card,
    private readonly palettes: Record<string, string>,
    private readonly listener: Listener,
  ) {
    this.box = new Box(first.name, this.body, this.legend, this.notes);
    this.root = this.box.root;
    this.root.dataset.kind = first.kind;
    this.renderer = rendererOf(first.kind);
    const panel = this.addPanel(first);
    this.box.addTools(this.renderer.tools?.(panel) ?? []);
    if (first.folded) this.box.makeFoldable();
  }

  draw(cards: Card[]): void {
    for (const panel of this.panels.splice(cards.length)) panel.root.remove();
    for (const [index, card] of cards.entries()) {
      (this.panels[index] ?? this.addPanel(card)).draw(card);
    }
    const last = this.panels.at(-1);
    if (!last) return;
    const { title, subtitle, help, span, notes } = last.card();
    this.box.describe(title, subtitle, help);
    this.root.style.setProperty("--span", `${span}`);
    fill(this.legend, this.renderer.legend?.(cards, last) ?? "");
    const paragraphs = notes.map(({ text, kind }) =>
      el("p", kind === "too_few_samples" ? "iw-caution" : "", text),
    );
    fill(this.notes, ...paragraphs);
  }

  /** Shows the hover that all linked cards share. */
  point(hover: Hover): void {
    for (const panel of this.panels) if (panel.card().linked) panel.point(hover);
  }

  private addPanel(card: Card): Panel {
    const panel = new Panel(card, this.root, this.palettes, this.listener);
    this.panels.push(panel);
    this.body.append(panel.root);
    return panel;
  }
}
