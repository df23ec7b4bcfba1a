// Groups of images. The style sheet lays them out as rows, tiles or a list.
import { el, fill } from "../core/dom";
import type { Picture, PictureGroup, PicturesCard } from "../core/protocol";
import type { Context, Renderer } from "./renderer";

/** The text in a data URL. */
function textOf(url: string): string {
  const bytes = Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (c) => c.charCodeAt(0));
  return new TextDecoder().decode(bytes);
}

/** An image or a text, or a blank where a saved result has none. */
function thumbnail({ url, description }: Picture): HTMLElement {
  if (!url) return el("div", "iw-thumbnail");
  if (!url.startsWith("data:text/")) {
    return Object.assign(el("img", "iw-thumbnail"), { src: url, alt: description });
  }
  const text = textOf(url);
  return Object.assign(el("div", "iw-thumbnail iw-text-item", text), { title: text });
}

/** A thumbnail above its caption. */
export function figure(picture: Picture): HTMLElement {
  const { caption, marked } = picture;
  const image = thumbnail(picture);
  return el("figure", "", image, el("figcaption", marked ? "iw-wrong" : "", caption));
}

/** A `figure` whose image a click asks for, where the grid can open one. */
function openable(picture: Picture, context: Context<PicturesCard>): HTMLElement {
  const node = figure(picture);
  if (!picture.item) return node;
  node.classList.add("iw-openable");
  node.addEventListener("click", () => {
    if (!node.closest(".iw-opens-images")) return;
    context.choose({ trait: "image", value: [picture.item, picture.step] });
  });
  return node;
}

function group(
  { title, pictures, details, tooltip }: PictureGroup,
  context: Context<PicturesCard>,
): HTMLElement {
  const heading = el("div", "iw-group-title", el("bdi", "", title));
  heading.classList.toggle("iw-lines", title.includes("\n"));
  const lines = details.map((text) => el("div", "iw-detail", text));
  const node = el(
    "div",
    "iw-group",
    heading,
    ...pictures.map((each) => openable(each, context)),
    ...lines,
  );
  if (tooltip) node.title = tooltip;
  return node;
}

function swatch([name, color]: [string, string]): HTMLElement {
  const node = el("span", "", name);
  node.style.setProperty("--tone", color);
  return node;
}

export const pictures: Renderer<PicturesCard> = {
  chart(context) {
    const [readout, groups] = [el("div", "iw-readout"), el("div", "iw-pictures")];
    const key = el("div", "iw-classes");
    return {
      root: el("div", "", readout, groups, key),
      draw({ summary, layout, columns, legend, ...card }) {
        readout.hidden = !summary;
        fill(readout, ...(summary ? [el("b", "iw-value", summary[0]), summary[1]] : []));
        groups.dataset.layout = layout;
        groups.style.setProperty("--columns", `${columns.length}`);
        const header = columns.length ? ["", ...columns].map((name) => el("b", "", name)) : [];
        const files = layout === "rows" ? (card.groups[0]?.pictures ?? []).map((p) => p.item) : [];
        const isText = card.groups[0]?.pictures[0]?.url?.startsWith("data:text/");
        const names = files.some(Boolean) && !isText ? ["", ...files] : [];
        const footer = names.map((name) => el("div", "iw-file", name));
        fill(groups, ...header, ...card.groups.map((each) => group(each, context)), ...footer);
        key.hidden = !legend.length;
        fill(key, ...legend.map(swatch));
      },
    };
  },
};
