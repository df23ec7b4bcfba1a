// The anywidget entry point of the views other than the explorer's own.
import { isDark } from "../colors";
import { el, fill } from "../dom";
import { mount, showStatus, type WidgetModel } from "../host";
import { Shell } from "../shell";
import type { Status } from "../snapshot";
import type { Card, Drawing, Outside } from "./cards";
import { heatmap } from "./heatmap";
import { bars, points } from "./playground";

interface Traits {
  palettes: Record<string, string>;
  cards: Card[];
  status: Status;
}

function drawing(card: Card, outside: Outside): Drawing<never> {
  if (card.kind === "heatmap") return heatmap(card, outside);
  return card.kind === "points" ? points(card, outside) : bars();
}

function render({ model, el: parent }: { model: WidgetModel<Traits>; el: HTMLElement }) {
  const outside: Outside = {
    palettes: model.get("palettes"),
    pick: (row, column) => model.send({ row, column }),
    hover: new EventTarget(),
  };
  const [alert, grid] = [el("div", "iw-alert"), el("div", "iw-grid")];
  const root = el("div", "iw-board iw-sheet", alert, grid);
  const shown = new Map<string, [Shell, Drawing<never>, HTMLElement]>();

  function add(card: Card): [Shell, Drawing<never>, HTMLElement] {
    const [content, notes] = [drawing(card, outside), el("div", "iw-notes")];
    const shell = new Shell(card.name, [], el("div", "iw-plot", content.root), notes);
    grid.append(shell.root);
    shown.set(card.name, [shell, content, notes]);
    return [shell, content, notes];
  }

  function draw(): void {
    root.classList.toggle("iw-dark", isDark(root));
    for (const card of model.get("cards")) {
      const [shell, content, notes] = shown.get(card.name) ?? add(card);
      shell.describe(card.title, card.subtitle, card.help);
      content.draw(card as never);
      const kind = (text: string) => (text.startsWith("Too few") ? "iw-caution" : "");
      fill(notes, ...card.notes.map((text) => el("p", kind(text), text)));
    }
  }

  const status = () => showStatus(root, alert, model.get("status"));
  return mount(model, parent, root, { cards: draw, status }, draw);
}

export default { render };
