// The anywidget entry point of the gallery's tiles and scatter plot.

import { Box } from "../core/box";
import { isDark } from "../core/colors";
import { el } from "../core/dom";
import { count } from "../core/format";
import { mount, type WidgetModel } from "../core/host";
import type { ModelGridTraits, ModelMessage } from "../core/protocol";
import { Scatter } from "./scatter";
import { Tiles } from "./tiles";

type Model = WidgetModel<ModelGridTraits, ModelMessage>;

function render({ model, el: parent }: { model: Model; el: HTMLElement }) {
  const [names, verdicts] = [model.get("names"), model.get("verdicts")];
  const pick = (number: number, reveal = true) => {
    select(number);
    model.send({ model: number });
    const evidence = parent.closest(".iw-explorer")?.querySelector(".iw-flow .iw-card");
    if (reveal) evidence?.scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  const [tiles, scatter] = [
    new Tiles(names, model.get("short_names"), verdicts, pick),
    new Scatter(names, verdicts, pick),
  ];
  const select = (number: number) => {
    tiles.select(number);
    scatter.select(number);
  };
  const tileBox = new Box("tiles", tiles.root, tiles.legend);
  const scatterBox = new Box("scatter", el("div", "iw-plot", scatter.frame.root, scatter.legend));
  scatterBox.describe(
    "Scatter plot",
    "Each point is a model, marked by its verdict",
    "The menus “plot across” and “plot up” choose the axes. Points with the same text are spread out at random. " +
      "Click a point to open that model.",
  );
  const root = el(
    "div",
    "iw-views iw-gallery",
    el("div", "iw-grid", tileBox.root, scatterBox.root),
  );
  const theme = () => root.classList.toggle("iw-dark", isDark(root));
  const listeners = {
    sprite: () => tiles.paint(model.get("sprite")),
    listing() {
      const listing = model.get("listing");
      tileBox.describe(
        `${count(listing.order.length)} of ${count(names.length)} models`,
        `Below each: its name, its verdict and its ${listing.sort}`,
        "Each tile is one model's matrix, on one color scale, and dark means invariant. ✓ is " +
          "invariant, ✕ variant, ? inconclusive and ! failed. Click a tile to open its evidence.",
      );
      tiles.arrange(listing);
      scatter.arrange(listing);
    },
    selected: () => select(model.get("selected")),
  };
  const unmount = mount(model, parent, root, listeners, theme);
  theme();
  // The tiles have no positions until they are in the page.
  const resizing = new ResizeObserver(() => tiles.select(model.get("selected")));
  resizing.observe(tiles.root);
  return () => {
    resizing.disconnect();
    tiles.release();
    unmount();
  };
}

export default { render };
