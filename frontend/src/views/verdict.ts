import { el, fill } from "../dom";
import { count, points } from "../format";
import type { Check, Model } from "../snapshot";
import type { View } from "../view";

const SIGNS = {
  invariant: "✓",
  within: "✓",
  variant: "✕",
  outside: "✕",
  inconclusive: "?",
  provisional: "…",
};

export type Label = keyof typeof SIGNS;

export function pill(label: Label, kind: string, text: string = label): HTMLElement {
  const sign = el("span", "", SIGNS[label]);
  sign.setAttribute("aria-hidden", "true");
  return el("span", `${kind} iw-${label}`, sign, el("span", "iw-label", text));
}

/** The verdict by word, sign and color. */
export function badge({ verdict, draft }: Model): HTMLElement {
  const label = verdict?.label ?? "provisional";
  const images = draft ? `: ${count(draft[0])} of ${count(draft[1])} images` : "";
  return pill(label, "iw-badge", label + images);
}

/** The same for the check. */
export function checkBadge({ label, maxDrop }: Check): HTMLElement {
  const words = label === "inconclusive" ? "inconclusive at" : label;
  return pill(label, "iw-check", `${words} ${points(maxDrop)}`);
}

export const check: View = {
  title: "Check",
  subtitle: () => "Does the head keep its accuracy?",
  help: () =>
    "Each value's accuracy is compared with that of the same images untransformed. Within means " +
    "that every value's 95 % interval stays under the allowed drop, in points. Outside means " +
    "that one lies above it, even allowing for the number of values. Anything else needs more " +
    "images. Where accuracy is unknown, every flip counts as a loss.",
  plot() {
    const root = el("div", "iw-checked");
    return {
      root,
      draw(_, model) {
        if (!model.check) return fill(root, el("p", "", "The check needs the whole sweep."));
        const sentences = model.check.reason.split(/(?<=\.) (?=[A-Z])/);
        fill(root, checkBadge(model.check), ...sentences.map((text) => el("p", "", text)));
      },
    };
  },
};

export function reason(text: string): HTMLElement {
  const [, state, rest = text] = text.match(/^(Steady|Unclear|Changed): (.*)$/s) ?? [];
  const tag = state ? [el("span", `iw-state iw-${state.toLowerCase()}`, state), " "] : [];
  return el("li", "", ...tag, el("span", "", rest));
}

export const verdict: View = {
  title: "Verdict",
  subtitle: () => "From the features alone, calibrated on a repository of small CNNs",
  help: () =>
    "Six signals are weighed into one probability, by a logistic model that was fitted to " +
    "computed labels. Steady, unclear and changed say what each signal would mean by itself. " +
    "The model's head has no vote; when its behavior disagrees, a reason says so.",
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
