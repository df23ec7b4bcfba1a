import { el, fill } from "../dom";
import { count, percent } from "../format";
import type { Example } from "../snapshot";
import type { View } from "../view";

/** An image, or a blank where a saved result has none. */
export function thumbnail(source: string | null, description: string): HTMLElement {
  if (source === null) return el("div", "iw-thumbnail iw-blank");
  return Object.assign(el("img", "iw-thumbnail"), { src: source, alt: description });
}

function pair(example: Example, places: string[]): HTMLElement {
  const sides = example.pictures.map((source, side) => {
    const image = thumbnail(source, `${example.file} at ${places[side]}`);
    const predicted = el(
      "div",
      example.wrong[side] ? "iw-wrong" : "",
      example.predicted[side] ?? "",
    );
    return el("div", "iw-side", image, predicted);
  });
  const caption = el("div", "iw-truth", example.flipped ? "⇄ " : "", example.truth);
  const node = el("div", `iw-pair${example.flipped ? " iw-flipped" : ""}`, caption, ...sides);
  const said = example.predicted.map((name, side) => `${name} at ${places[side]}`).join(", ");
  node.title = `${example.file}, of ${example.truth}: ${said}`;
  node.dataset.index = String(example.index);
  return node;
}

export const images: View = {
  title: "Images",
  subtitle: ({ axis, cell }) =>
    `At ${axis.places[cell[0]]} and at ${axis.places[cell[1]]}, flipped predictions first`,
  help: () =>
    "Each pair is one image at the selected cell's two values. Its label is above, and what was " +
    "predicted is below, underlined where wrong. ⇄ marks a flip. Flips come first, so these " +
    "are not typical images. A saved result keeps only some of its images.",
  plot() {
    const [readout, grid] = [el("div", "iw-readout"), el("div", "iw-pairs")];
    return {
      root: el("div", "", readout, grid),
      draw({ axis, cell }, { examples }) {
        const places = cell.map((step) => axis.places[step] ?? "");
        fill(grid, ...(examples?.items ?? []).map((example) => pair(example, places)));
        if (!examples?.total) {
          return fill(readout, examples ? "No images are scored." : "not computed yet");
        }
        const { flips, total } = examples;
        const share = ` of ${count(total)} predictions differ (${percent(flips / total)})`;
        fill(readout, el("b", "iw-value", count(flips)), share);
      },
    };
  },
};
