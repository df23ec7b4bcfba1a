// The cards without axes: pictures, sentences and tables.
import { el, fill } from "../dom";
import { thumbnail } from "../views/images";
import { pill, reason } from "../views/verdict";
import type { Drawing, Outside, PicturesCard, TableCard, TextCard } from "./cards";

export function pictures(): Drawing<PicturesCard> {
  const root = el("div", "iw-pictures");
  return {
    root,
    draw(card) {
      root.style.setProperty("--columns", String(card.columns.length));
      const cells = card.rows.flatMap((name, row) => [
        el("div", "iw-row-name", name),
        ...card.columns.map((place, column) => {
          const image = thumbnail(card.pictures[row]?.[column] ?? null, `${name}, ${place}`);
          const look = card.marked[row]?.[column] ? "iw-wrong" : "";
          return el("div", "", image, el("div", look, card.captions[row]?.[column] ?? ""));
        }),
      ]);
      fill(root, el("div"), ...card.columns.map((place) => el("b", "", place)), ...cells);
    },
  };
}

export function text(): Drawing<TextCard> {
  const root = el("div");
  root.setAttribute("aria-live", "polite");
  return {
    root,
    draw({ badge, lines: [summary = "", ...reasons] }) {
      const lead = badge ? [pill(badge, "iw-badge"), summary] : [el("b", "", summary)];
      fill(root, el("div", "iw-summary", ...lead), el("ul", "iw-reasons", ...reasons.map(reason)));
    },
  };
}

/** A click on a row's box picks column 0, and one on its name column 1. */
export function table(_: TableCard, outside: Outside): Drawing<TableCard> {
  const [head, body] = [el("thead"), el("tbody")];

  function row(card: TableCard, index: number): HTMLElement {
    const [name = "", ...rest] = card.rows[index] ?? [];
    const line = el("tr", index === card.selected ? "iw-current" : "");
    if (card.checked) {
      const box = Object.assign(el("input"), { type: "checkbox", checked: card.checked[index] });
      box.setAttribute("aria-label", `Use ${name}`);
      box.addEventListener("change", () => outside.pick(card.name, index, 0));
      line.addEventListener("click", ({ target }) => {
        if (target !== box) outside.pick(card.name, index, 1);
      });
      line.append(el("td", "", box, el("button", "", name)));
    } else {
      line.append(el("td", "", name));
    }
    line.append(...rest.map((cell) => el("td", "", cell)));
    return line;
  }

  return {
    root: el("div", "iw-table", el("table", "", head, body)),
    draw(card) {
      const controls = () => [...body.querySelectorAll<HTMLElement>("input, button")];
      const focused = controls().indexOf(document.activeElement as HTMLElement);
      fill(head, el("tr", "", ...card.header.map((cell) => el("th", "", cell))));
      body.replaceChildren(...card.rows.map((_, index) => row(card, index)));
      controls()[focused]?.focus({ preventScroll: true });
    },
  };
}
