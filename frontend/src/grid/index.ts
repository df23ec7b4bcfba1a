// The anywidget entry point of invwidgets/widgets/card_grid.py. Its styles serve every widget.
import "../styles/layout.css";
import "../styles/plots.css";
import "../styles/texts.css";
import "../styles/ranges.css";
import "../styles/controls.css";
import "../styles/workbench.css";
import "../styles/gallery.css";
import type { Hover } from "../cards/renderer";
import { mount, type WidgetModel } from "../core/host";
import type { CardGridTraits, ChoiceMessage, PickMessage } from "../core/protocol";
import { CardGrid } from "./grid";
import { keepStill, type StillModel } from "./still";

type Model = WidgetModel<CardGridTraits, PickMessage | ChoiceMessage>;

const scrollTo = (box: Element) => box.scrollIntoView({ block: "nearest", behavior: "smooth" });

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
      pick(message) {
        model.send(message);
        if (message.card === "diagnosis") revealAgain(".iw-below");
      },
      choose(message) {
        model.send(message);
        if (message.trait === "feature") revealAgain(".iw-inspector");
        if (message.trait === "image") revealAgain(".iw-one-image");
      },
    },
  );
  /** A second click changes nothing in the kernel, but should bring the same panel into view. */
  function revealAgain(selector: string): void {
    const boxes = parent.closest(".iw-explorer")?.querySelectorAll(`.iw-revealed${selector}`);
    for (const box of boxes ?? []) scrollTo(box);
  }
  const onHover = (event: Event) => grid.point((event as CustomEvent<Hover>).detail);
  window.addEventListener(channel, onHover);

  // In an explorer, a feature or a repair opens below the other views, and so off the screen.
  let revealed = "";
  function reveal(): void {
    const [box, cards] = [parent.closest(".iw-revealed"), model.get("cards")];
    const isFirstGrid = box?.querySelector(".iw-views") === grid.root;
    // A card that only waits has the same title as the whole close-up, which is taller.
    const shown = `${cards[0]?.title} ${cards.length}`;
    if (!box || !isFirstGrid || shown === revealed || !parent.offsetHeight) return;
    revealed = shown;
    if (box.parentElement?.closest(".iw-explorer")?.contains(document.activeElement)) scrollTo(box);
  }
  const resizing = new ResizeObserver(reveal);
  resizing.observe(grid.root);

  const listeners = {
    opens_images: () => grid.root.classList.toggle("iw-opens-images", model.get("opens_images")),
    preview: () => grid.showPreview(model.get("preview")),
    status: () => grid.showStatus(model.get("status")),
    cards() {
      grid.draw(model.get("cards"));
      reveal();
    },
  };
  const unmount = mount(model, parent, grid.root, listeners, () => grid.draw());
  const stopStill = keepStill(model as unknown as StillModel);
  return () => {
    stopStill();
    window.removeEventListener(channel, onHover);
    resizing.disconnect();
    unmount();
  };
}

export default { render };
