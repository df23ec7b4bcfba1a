import { el, fill } from "../dom";
import { count } from "../format";
import type { FragileImage } from "../snapshot";
import type { View } from "../view";
import { thumbnail } from "./images";

function entry(image: FragileImage, places: string[]): HTMLElement {
  const place = places[image.step];
  const change = `${image.before} → ${image.after}`;
  const extent = `flips at ${image.flips} of ${places.length} values, from ${place}`;
  const words = el(
    "div",
    "",
    // The end of a long path says the most, so its start is what gets cut.
    el("div", "iw-file", el("bdi", "", image.file)),
    el("div", "", change),
    el("div", "iw-extent", extent),
  );
  const node = el("li", "", thumbnail(image.picture, `${image.file} at ${place}`), words);
  node.title = `${image.file}\n${change}\n${extent}`;
  return node;
}

export const fragile: View = {
  title: "Fragile images",
  subtitle: ({ className }) =>
    className === null ? "Those that flip at the most values" : `Those of ${className}`,
  help: () =>
    "The images whose prediction differs from the untransformed one at the most values of the " +
    "sweep. Each is shown at the mildest value that flips it, with the prediction before and " +
    'after. result.table("images") lists them all.',
  plot() {
    const [readout, list] = [el("div", "iw-readout"), el("ol", "iw-fragile")];
    return {
      root: el("div", "", readout, list),
      draw({ axis }, { fragile: { flipping, total, items }, verdict }) {
        const rest = ` of ${count(total)} flip ${verdict ? "somewhere" : "so far"}`;
        fill(readout, el("b", "iw-value", count(flipping)), rest);
        fill(list, ...items.map((image) => entry(image, axis.places)));
      },
    };
  },
};
