import { el, fill } from "../dom";
import { count, percent } from "../format";
import type { Example } from "../snapshot";
import type { View } from "../view";

function pair(example: Example, places: string[]): HTMLElement {
  const sides = example.pictures.map((source, side) => {
    const image = el("img");
    image.src = source;
    image.alt = `Image ${example.index} at ${places[side]}`;
    const predicted = example.predicted[side] ?? "";
    const wrong = predicted === example.truth ? "" : "iw-wrong";
    return el("div", "iw-side", image, el("div", wrong, predicted));
  });
  const caption = el("div", "iw-truth", example.flipped ? "⇄ " : "", example.truth);
  const node = el("div", `iw-pair${example.flipped ? " iw-flipped" : ""}`, caption, ...sides);
  const said = example.predicted.map((name, side) => `${name} at ${places[side]}`).join(", ");
  node.title = `Image ${example.index}, labelled ${example.truth}: ${said}`;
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
    "are not typical images.",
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
