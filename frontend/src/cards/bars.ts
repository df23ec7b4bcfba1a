// Named scores from 0 to 1.
import { clamp, el, fill } from "../core/dom";
import { rounded } from "../core/format";
import type { BarsCard } from "../core/protocol";
import type { Renderer } from "./renderer";

export const bars: Renderer<BarsCard> = {
  chart() {
    const root = el("div", "iw-scores");
    root.setAttribute("aria-live", "polite");
    return {
      root,
      draw(card) {
        const rows = card.bars.map(([name, value]) => {
          const bar = el("div");
          bar.style.width = `${100 * clamp(value ?? 0, 0, 1)}%`;
          const number = el("b", "iw-value", rounded(value ?? Number.NaN, 3));
          return el("div", "iw-score", el("span", "", name), number, el("div", "iw-track", bar));
        });
        fill(root, ...rows);
      },
    };
  },
};
