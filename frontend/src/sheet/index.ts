// The anywidget entry point of the views other than the explorer's own.
import { isDark } from "../colors";
import { el, fill } from "../dom";
import { mount, showStatus, type WidgetModel } from "../host";
import { Shell } from "../shell";
import type { Status } from "../snapshot";
import type { Card, Drawing, Outside } from "./cards";
import { heatmap } from "./heatmap";
import { bars, points } from "./playground";
import { curves, matrix, strips } from "./plots";
import { pictures, table, text } from "./texts";

interface Traits {
  palettes: Record<string, string>;
  cards: Card[];
  status: Status;
}

const DRAWINGS = { heatmap, points, bars, matrix, strips, curves, pictures, text, table };

function render({ model, el: parent }: { model: WidgetModel<Traits>; el: HTMLElement }) {
  const outside: Outside = {
    palettes: model.get("palettes"),
    pick: (card, row, column) => model.send({ card, row, column }),
    hover: new EventTarget(),
  };
  const [alert, grid] = [el("div", "iw-alert"), el("div", "iw-grid")];
  const root = el("div", "iw-board iw-sheet", alert, grid);
  const shown = new Map<string, [Shell, Drawing<never>, HTMLElement]>();

  function add(card: Card, key: string): [Shell, Drawing<never>, HTMLElement] {
    const content: Drawing<never> = DRAWINGS[card.kind](card as never, outside);
    const notes = el("div", "iw-notes");
    const shell = new Shell(card.name, [], el("div", "iw-plot", content.root), notes);
    shell.root.dataset.kind = card.kind;
    shown.set(key, [shell, content, notes]);
    return [shell, content, notes];
  }

  function draw(): void {
    root.classList.toggle("iw-dark", isDark(root));
    const cards = new Map(model.get("cards").map((card) => [`${card.kind} ${card.name}`, card]));
    for (const [key, [shell]] of shown) if (!cards.has(key)) shell.root.remove();
    for (const [index, [key, card]] of [...cards].entries()) {
      const [shell, content, notes] = shown.get(key) ?? add(card, key);
      const there = grid.children.item(index);
      if (there !== shell.root) grid.insertBefore(shell.root, there);
      shell.root.style.setProperty("--span", String(card.span ?? 1));
      shell.describe(card.title, card.subtitle, card.help);
      content.draw(card as never);
      const kind = (text: string) => (text.startsWith("Too few") ? "iw-caution" : "");
      fill(notes, ...card.notes.map((text) => el("p", kind(text), text)));
    }
  }

  // In an explorer, a feature opens below the board, which may be off the screen.
  let opened = "";
  function reveal(): void {
    const title = model.get("cards")[0]?.title.split(":")[0] ?? "";
    if (title === opened || !root.offsetHeight || !parent.closest(".iw-inspector")) return;
    opened = title;
    const clicked = parent.closest(".iw-explorer")?.contains(document.activeElement);
    if (clicked) root.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
  new ResizeObserver(reveal).observe(root);

  const status = () => showStatus(root, alert, model.get("status"));
  const cards = () => {
    draw();
    reveal();
  };
  return mount(model, parent, root, { cards, status }, draw);
}

export default { render };
