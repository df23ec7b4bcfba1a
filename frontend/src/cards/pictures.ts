// Groups of images. The style sheet lays them out as rows, tiles or a list.
import { el, fill } from "../core/dom";
import type { Picture, PictureGroup, PicturesCard } from "../core/protocol";
import type { Renderer } from "./renderer";

/** An image above its caption, or a blank where a saved result has none. */
export function figure({ url, description, caption, marked }: Picture): HTMLElement {
  const image = url
    ? Object.assign(el("img", "iw-thumbnail"), { src: url, alt: description })
    : el("div", "iw-thumbnail");
  return el("figure", "", image, el("figcaption", marked ? "iw-wrong" : "", caption));
}

function group({ title, pictures, details, tooltip }: PictureGroup): HTMLElement {
  const heading = el("div", "iw-group-title", el("bdi", "", title));
  const lines = details.map((text) => el("div", "iw-detail", text));
  const node = el("div", "iw-group", heading, ...pictures.map(figure), ...lines);
  if (tooltip) node.title = tooltip;
  return node;
}

export const pictures: Renderer<PicturesCard> = {
  chart() {
    const [readout, groups] = [el("div", "iw-readout"), el("div", "iw-pictures")];
    return {
      root: el("div", "", readout, groups),
      draw({ summary, layout, columns, ...card }) {
        readout.hidden = !summary;
        fill(readout, ...(summary ? [el("b", "iw-value", summary[0]), summary[1]] : []));
        groups.dataset.layout = layout;
        groups.style.setProperty("--columns", `${columns.length}`);
        const header = columns.length ? ["", ...columns].map((name) => el("b", "", name)) : [];
        fill(groups, ...header, ...card.groups.map(group));
      },
    };
  },
};
