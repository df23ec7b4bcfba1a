import { el, fill } from "../dom";
import type { Model } from "../snapshot";
import type { View } from "../view";

const SIGNS = { invariant: "✓", variant: "✕", inconclusive: "?", provisional: "…" };

/** The verdict by word, sign and color. */
export function badge({ verdict }: Model): HTMLElement {
  const label = verdict?.label ?? "provisional";
  const sign = el("span", "", SIGNS[label]);
  sign.setAttribute("aria-hidden", "true");
  return el("span", `iw-badge iw-${label}`, sign, el("span", "iw-label", label));
}

function reason(text: string): HTMLElement {
  const [, state, rest = text] = text.match(/^(Steady|Unclear|Changed): (.*)$/s) ?? [];
  const tag = state ? [el("span", `iw-state iw-${state.toLowerCase()}`, state), " "] : [];
  return el("li", "", ...tag, el("span", "", rest));
}

export const verdict: View = {
  title: "Verdict",
  subtitle: () => "From the features alone, by thresholds that are not calibrated",
  help: () =>
    "Four signals are each steady, unclear or changed. Variant takes two changed ones, among " +
    "them transfer or CKA. Invariant takes three steady ones, among them transfer, and none " +
    "changed. The model's head has no vote; when its behavior disagrees, a reason says so.",
  plot() {
    const root = el("div", "iw-verdict");
    return {
      root,
      draw(_, model) {
        const [summary, ...reasons] = model.verdict?.reasons ?? [];
        fill(
          root,
          el("div", "iw-summary", badge(model), summary ?? "The verdict needs the whole sweep."),
          el("ul", "iw-reasons", ...reasons.map(reason)),
          el("p", "iw-facts", model.facts.join(" ")),
        );
      },
    };
  },
};
