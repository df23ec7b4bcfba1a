// Rows of text. A click on a row's box picks column 0, and one elsewhere on the row column 1.
import { el, fill } from "../core/dom";
import type { TableCard } from "../core/protocol";
import type { Context, Renderer } from "./renderer";

/** Rows last while cards come and go, so that neither the focus nor a click is lost. */
function createRow(context: Context<TableCard>, index: number) {
  const [box, name] = [Object.assign(el("input"), { type: "checkbox" }), el("button")];
  const [root, first] = [el("tr"), el("td")];
  root.append(first);
  root.addEventListener("click", (event) => {
    const [{ target }, { linked, checked, selected, rows }] = [event, context.card()];
    // A box shows the model's state, so it changes only once the kernel has agreed.
    if (target === box) event.preventDefault();
    const value = index === selected ? null : (rows[index]?.[0] ?? null);
    if (linked) context.choose({ trait: "class_name", value });
    else if (checked) context.pick(index, target === box ? 0 : 1);
  });

  function draw(card: TableCard): void {
    const [title = "", ...texts] = card.rows[index] ?? [];
    fill(name, title);
    if (card.checked) {
      box.checked = card.checked[index] ?? false;
      box.setAttribute("aria-label", `Use ${title}`);
      fill(first, box, name);
    } else {
      fill(first, card.linked ? name : title);
    }
    if (card.linked) name.setAttribute("aria-pressed", String(index === card.selected));
    root.classList.toggle("iw-current", index === card.selected);
    root.title = card.tooltips[index] ?? "";
    const contents: (Node | string)[] = texts;
    const share = card.bars[index];
    if (share !== undefined) {
      const bar = el("div");
      bar.style.width = `${100 * share}%`;
      contents.push(el("div", "iw-share", bar));
    }
    while (root.cells.length > contents.length + 1) root.deleteCell(-1);
    for (const [column, content] of contents.entries()) {
      const cell = root.cells[column + 1] ?? root.insertCell();
      cell.dataset.heading = card.header[column + 1] ?? "";
      fill(cell, content);
    }
  }

  return { root, draw };
}

export const table: Renderer<TableCard> = {
  chart(context) {
    const [head, body] = [el("thead"), el("tbody")];
    const root = el("div", "iw-table", el("table", "", head, body));
    const rows: ReturnType<typeof createRow>[] = [];
    return {
      root,
      draw(card) {
        root.classList.toggle("iw-with-bars", card.bars.length > 0);
        const header = card.bars.length ? [...card.header, ""] : card.header;
        fill(head, el("tr", "", ...header.map((title) => el("th", "", title))));
        for (const row of rows.splice(card.rows.length)) row.root.remove();
        while (rows.length < card.rows.length) {
          const row = createRow(context, rows.length);
          rows.push(row);
          body.append(row.root);
        }
        for (const row of rows) row.draw(card);
      },
    };
  },
};
