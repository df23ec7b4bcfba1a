// The anywidget entry point of the gallery's tiles and scatter plot.
import { isDark } from "../colors";
import { el } from "../dom";
import { count } from "../format";
import { mount, type WidgetModel } from "../host";
import { Shell } from "../shell";
import { Scatter } from "./scatter";
import { Tiles } from "./tiles";
import type { Traits } from "./traits";

function render({ model, el: parent }: { model: WidgetModel<Traits>; el: HTMLElement }) {
  const models = model.get("models");
  const pick = (number: number) => {
    select(number);
    model.send({ model: number });
  };
  const [tiles, scatter] = [new Tiles(models, pick), new Scatter(models, pick)];
  const select = (number: number) => {
    tiles.select(number);
    scatter.select(number);
  };
  const wall = new Shell("tiles", [], tiles.root, tiles.legend);
  const plot = new Shell("scatter", [], el("div", "iw-plot", scatter.frame.root, scatter.legend));
  plot.describe(
    "Scatter plot",
    "Each point is a model, marked by its verdict",
    "The two menus above choose the columns. Points with the same text are spread out at random. " +
      "Click a point to open that model.",
  );
  const root = el("div", "iw-board iw-wall", el("div", "iw-grid", wall.root, plot.root));
  const theme = () => root.classList.toggle("iw-dark", isDark(root));
  const listeners = {
    tiles: () => tiles.paint(model.get("tiles")),
    view() {
      const view = model.get("view");
      wall.describe(
        `${count(view.order.length)} of ${count(models.names.length)} models`,
        `Below each: its verdict and its ${view.sort}`,
        "Each tile is one model's matrix, on one color scale, and dark means invariant. ✓ is " +
          "invariant, ✕ variant, ? inconclusive and ! failed. Click a tile to open its evidence.",
      );
      tiles.arrange(view);
      scatter.arrange(view);
    },
    selected: () => select(model.get("selected")),
  };
  const unmount = mount(model, parent, root, listeners, theme);
  theme();
  return () => {
    tiles.release();
    unmount();
  };
}

export default { render };
