// Badges and a summary, a list of reasons, and paragraphs.
import { el, fill } from "../core/dom";
import type { Badge, PackedNote, TextCard } from "../core/protocol";
import type { Renderer } from "./renderer";

const SIGNS: Record<Badge["label"], string> = {
  invariant: "✓",
  within: "✓",
  variant: "✕",
  outside: "✕",
  inconclusive: "?",
  disputed: "?",
  provisional: "…",
  inapplicable: "–",
};
// In a verdict of method 1, a reason of one of these kinds begins with this word, which gets a column and a color.
const SIGNAL_STATES: Partial<Record<PackedNote["kind"], string>> = {
  steady: "Steady",
  unclear: "Unclear",
  changed: "Changed",
};

/** A judgement by word, sign and color. */
export function badge({ label, text, outlined }: Badge): HTMLElement {
  const sign = el("span", "", SIGNS[label]);
  sign.setAttribute("aria-hidden", "true");
  const look = outlined ? "iw-check" : "iw-badge";
  return el("span", `${look} iw-${label}`, sign, el("span", "iw-label", text));
}

function reason({ text, kind }: PackedNote): HTMLElement {
  const state = SIGNAL_STATES[kind];
  if (!state) return el("li", kind === "unvalidated" ? "iw-caveat" : "", text);
  const rest = el("span", "", text.replace(`${state}: `, ""));
  return el("li", "", el("span", `iw-state iw-${kind}`, state), " ", rest);
}

export const text: Renderer<TextCard> = {
  chart(context) {
    const root = el("div", "iw-text");
    // The explorer redraws many times while it works, which a screen reader must not read out.
    if (!context.card().linked) root.setAttribute("aria-live", "polite");
    const action = Object.assign(el("button", "iw-action"), { type: "button" });
    action.addEventListener("click", () => context.pick(0, 0));
    const [head, body] = [el("div", "iw-summary"), el("div")];
    root.append(el("div", "iw-lead", head, action), body);
    return {
      root,
      draw({ badges, lines: [first, ...reasons], paragraphs, button }) {
        const summary = el(badges.length ? "span" : "b", "", first?.text ?? "");
        fill(head, ...badges.map(badge), summary);
        fill(action, button);
        action.hidden = !button;
        fill(
          body,
          reasons.length ? el("ul", "iw-reasons", ...reasons.map(reason)) : "",
          el("div", "iw-paragraphs", ...paragraphs.map((each) => el("p", "", each))),
        );
      },
    };
  },
};
