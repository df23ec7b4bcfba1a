import { figure } from "../cards/pictures";
import type { Cell, Hover } from "../cards/renderer";
import { badge } from "../cards/text";
import { Box } from "../core/box";
import { isDark } from "../core/colors";
import { el, fill } from "../core/dom";
import type { Card, CardGridTraits, Picture, Status, TextCard } from "../core/protocol";
import { type Listener, View } from "./view";

type Settings = Pick<CardGridTraits, "arrangement" | "palettes" | "placeholders">;

const isHeadline = (card: Card): card is TextCard =>
  card.kind === "text" && card.name === "headline";

/** A linked card, with its marks moved to `cell`. */
export function withCell(card: Card, cell: Cell): Card {
  if (card.linked && card.kind === "matrix") return { ...card, cell };
  if (card.linked && card.kind === "curves" && card.along === "sweep") {
    return { ...card, other_step: cell[0], step: cell[1] };
  }
  return card;
}

/** A linked card, with its marks moved to the λ `row`. */
export function withRow(card: Card, row: number): Card {
  if (card.linked && card.kind === "strips") return { ...card, row };
  if (card.linked && card.kind === "curves" && card.along === "path") return { ...card, step: row };
  return card;
}

function headline({ model, pinned, subtitle, badges, lines, paragraphs }: TextCard): HTMLElement {
  const summary = Object.assign(el("span", "iw-model-summary", subtitle), { title: subtitle });
  const role = pinned ? el("span", "iw-role", "pinned") : "";
  const name = el("div", "iw-who", el("b", "iw-name", model), role, ...badges.map(badge), summary);
  const answer = el("p", "iw-answer", lines[0]?.text ?? "");
  return el("div", "", name, answer, ...paragraphs.map((each) => el("p", "iw-remark", each)));
}

/** Lays out cards, and draws them. It knows nothing of Jupyter. */
export class CardGrid {
  readonly root = el("div", "iw-views");
  private readonly alert = el("div", "iw-alert");
  private readonly headlines = el("div", "iw-headline");
  private readonly smallCurve = el("div", "iw-small-curve");
  private readonly preview = el("div", "iw-preview");
  private readonly boxes = el("div", "iw-grid");
  private readonly views = new Map<string, View>();
  private readonly listener: Listener;
  private cards: Card[] = [];
  private picked: number | undefined;

  constructor(
    private readonly settings: Settings,
    listener: Listener,
  ) {
    this.listener = {
      ...listener,
      pick: (message) => {
        this.picked = message.row;
        listener.pick(message);
      },
      choose: (message) => {
        // The outline moves at once, even while the kernel is busy with a cell.
        if (message.trait === "cell") {
          this.draw(this.cards.map((card) => withCell(card, message.value as Cell)));
        }
        listener.choose(message);
      },
    };
    for (const [name, title] of Object.entries(settings.placeholders)) {
      const box = new Box(name);
      box.describe(title, "", "");
      box.root.classList.add("iw-placeholder");
      this.boxes.append(box.root);
    }
    this.alert.setAttribute("role", "alert");
    this.root.classList.add(`iw-${settings.arrangement}`);
    const top = el("div", "iw-top", this.headlines, this.smallCurve, this.preview);
    this.root.append(this.alert, top, this.boxes);
  }

  /** Draws `cards`; by default the same ones again, for another theme. */
  draw(cards: Card[] = this.cards): void {
    this.root.classList.toggle("iw-dark", isDark(this.root));
    if (!cards.length && !this.cards.length) return; // The placeholders stay.
    this.cards = cards;
    const headlines = cards.filter(isHeadline);
    this.root.classList.toggle("iw-comparing", headlines.length > 1);
    fill(this.headlines, ...headlines.map(headline));

    const groups = new Map<View, Card[]>();
    for (const card of cards.filter((each) => !isHeadline(each))) {
      const key = `${card.kind} ${card.name}`;
      const view = this.views.get(key) ?? new View(card, this.settings.palettes, this.listener);
      this.views.set(key, view);
      groups.set(view, [...(groups.get(view) ?? []), card]);
    }
    const small = headlines.length ? this.views.get("curves loss") : undefined;
    if (small) {
      if (!small.root.parentElement) this.smallCurve.append(small.root);
      small.draw(groups.get(small) ?? []);
      groups.delete(small);
    }
    const wanted: Element[] = [...groups.keys()].map((view) => view.root);
    for (const box of [...this.boxes.children]) if (!wanted.includes(box)) box.remove();
    for (const [index, [view, group]] of [...groups].entries()) {
      // Moving a box would take the focus from it.
      const there = this.boxes.children.item(index);
      if (there !== view.root) this.boxes.insertBefore(view.root, there);
      view.draw(group);
    }
    this.revealDetails(cards);
  }

  /** The details of a row that was clicked open below all rows, which may be off the screen. */
  private revealDetails(cards: Card[]): void {
    const rows = cards.flatMap((card) => (card.kind === "ranges" ? card.rows : []));
    const selected = rows.find((row) => row.selected)?.number;
    if (selected !== undefined && selected === this.picked) {
      this.picked = undefined;
      // Where they do not all fit, their answer must be what shows.
      const [first, last] = [this.views.get("text transform")?.root, this.boxes.lastElementChild];
      if (!first || !last) return;
      const height = last.getBoundingClientRect().bottom - first.getBoundingClientRect().top;
      const fits = height < 0.7 * window.innerHeight;
      (fits ? last : first).scrollIntoView({
        block: fits ? "nearest" : "start",
        behavior: "smooth",
      });
    }
  }

  /** Shows a hover on all linked cards. */
  point(hover: Hover): void {
    for (const view of this.views.values()) view.point(hover);
  }

  showPreview(pictures: Picture[]): void {
    const figures = pictures.map((picture) => Object.assign(figure(picture), { tabIndex: 0 }));
    fill(this.preview, figures.length ? el("span", "", "The model sees") : "", ...figures);
  }

  showStatus({ state, stale, message }: Status): void {
    this.root.dataset.state = state;
    this.root.classList.toggle("iw-stale", stale);
    this.root.setAttribute("aria-busy", String(state === "working"));
    fill(this.alert, message);
  }
}
