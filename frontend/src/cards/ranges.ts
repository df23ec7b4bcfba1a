// A row for each transform of an audit. A click on one picks its number.
import { el, fill } from "../core/dom";
import type { RangeRow, RangesCard } from "../core/protocol";
import type { Context, Renderer } from "./renderer";
import { badge } from "./text";

function placed(className: string, from: number, to = from, text = ""): HTMLElement {
  const node = el("span", className, text);
  node.style.left = `${100 * from}%`;
  if (to > from) node.style.width = `${100 * (to - from)}%`;
  return node;
}

function values({ values: all, names_values: areNamed }: RangeRow): HTMLElement {
  const boxes = all.map(({ name, state, tooltip }) =>
    Object.assign(el("span", `iw-box iw-${state}`, areNamed ? name : ""), { title: tooltip }),
  );
  if (areNamed) return el("span", "iw-values", ...boxes);
  const [first = "", last = ""] = [all[0]?.name, all.at(-1)?.name];
  return el("span", "iw-values iw-many", el("i", "", first), ...boxes, el("i", "", last));
}

function loss({ loss, badge }: RangeRow, card: RangesCard): HTMLElement {
  const [middle = 0, low = 0, high = 0] = loss ?? [];
  return el(
    "span",
    `iw-loss iw-${badge.label}`,
    ...card.ticks.map(([position]) => placed("iw-gridline", position)),
    ...(loss ? [placed("iw-interval", low, high), placed("iw-dot", middle)] : []),
    placed("iw-limit", card.limit),
  );
}

function createRow(context: Context<RangesCard>, number: number): HTMLButtonElement {
  const row = Object.assign(el("button", "iw-range-row"), { type: "button" });
  row.addEventListener("click", () => context.pick(number, 0));
  return row;
}

export const ranges: Renderer<RangesCard> = {
  chart(context) {
    const [head, body] = [el("div", "iw-range-head"), el("div", "iw-range-rows")];
    // Rows last and move only by their style, so that neither the focus nor a click is lost.
    const rows = new Map<number, HTMLButtonElement>();
    let order = "";

    /** The keyboard follows the document, which is sorted once the focus is elsewhere. */
    function sortDocument(): void {
      const numbers = context.card().rows.map((row) => row.number);
      if (`${numbers}` === order || body.matches(":focus-within")) return;
      body.append(...numbers.flatMap((number) => rows.get(number) ?? []));
      order = `${numbers}`;
    }

    return {
      root: el("div", "iw-ranges", head, body),
      draw(card) {
        const ticks = card.ticks.map(([position, text]) => placed("", position, position, text));
        const axis = el("span", "iw-loss", ...ticks);
        fill(head, el("span", "iw-values", "tested values"), axis, el("span", "", card.label));
        for (const [place, row] of card.rows.entries()) {
          const node = rows.get(row.number) ?? body.appendChild(createRow(context, row.number));
          rows.set(row.number, node);
          node.style.order = `${place}`;
          node.dataset.name = row.name;
          node.setAttribute("aria-pressed", String(row.selected));
          const name = Object.assign(el("b", "", row.name), { title: row.name });
          const summary = el("span", "iw-range-summary", row.summary);
          const chart = row.values.length ? [values(row), loss(row, card)] : [];
          fill(node, name, badge(row.badge), ...chart, summary);
        }
        sortDocument();
      },
    };
  },
  legend(_, context) {
    const keys = context
      .card()
      .key.map(([state, words]) => el("span", "", el("span", `iw-box iw-${state}`), words));
    const limit = el("span", "", el("span", "iw-limit"), "your limit");
    return el("div", "iw-range-key", ...keys, limit, el("i", "", "Click a row for its details."));
  },
};
