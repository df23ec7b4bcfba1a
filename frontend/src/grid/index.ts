// The anywidget entry point of invwidgets/widgets/card_grid.py. Its styles serve every widget.
import "../styles/layout.css";
import "../styles/plots.css";
import "../styles/texts.css";
import "../styles/ranges.css";
import "../styles/controls.css";
import "../styles/gallery.css";
import type { Hover } from "../cards/renderer";
import { mount, type WidgetModel } from "../core/host";
import type { CardGridTraits, ChoiceMessage, PickMessage } from "../core/protocol";
import { CardGrid } from "./grid";

type Model = WidgetModel<CardGridTraits, PickMessage | ChoiceMessage>;

function render({ model, el: parent }: { model: Model; el: HTMLElement }): () => void {
  // Each widget has its own copy of this module, so hover travels through the window.
  const channel = `invwidgets-hover:${model.get("link") || Math.random()}`;
  const grid = new CardGrid(
    {
      arrangement: model.get("arrangement"),
      palettes: model.get("palettes"),
      placeholders: model.get("placeholders"),
    },
    {
      hover: (detail) => window.dispatchEvent(new CustomEvent(channel, { detail })),
      pick: (message) => model.send(message),
      choose: (message) => model.send(message),
    },
  );
  const onHover = (event: Event) => grid.point((event as CustomEvent<Hover>).detail);
  window.addEventListener(channel, onHover);

  // In an explorer, a feature opens below the other views, which may be off the screen.
  let revealedTitle = "";
  function reveal(): void {
    const title = model.get("cards")[0]?.title ?? "";
    if (title === revealedTitle || !parent.closest(".iw-inspector") || !parent.offsetHeight) return;
    revealedTitle = title;
    const clicked = parent.closest(".iw-explorer")?.contains(document.activeElement);
    if (clicked) grid.root.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
  const resizing = new ResizeObserver(reveal);
  resizing.observe(grid.root);

  const listeners = {
    preview: () => grid.showPreview(model.get("preview")),
    status: () => grid.showStatus(model.get("status")),
    cards() {
      grid.draw(model.get("cards"));
      reveal();
    },
  };
  const unmount = mount(model, parent, grid.root, listeners, () => grid.draw());
  return () => {
    window.removeEventListener(channel, onHover);
    resizing.disconnect();
    unmount();
  };
}

export default { render };
