// The anywidget entry point.
import "./board.css";
import "./plots.css";
import "./texts.css";
import "./controls.css";
import { Board, type ViewName } from "./board";
import type { Shot, Snapshot, Status } from "./snapshot";
import type { Hover } from "./view";

interface Traits {
  views: ViewName[];
  link: string;
  palettes: Record<string, string>;
  snapshot: Snapshot | Record<string, never>;
  preview: Shot[];
  status: Status;
}

interface WidgetModel {
  get<Name extends keyof Traits>(name: Name): Traits[Name];
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
  send(content: object): void;
}

/** Keeps the notebook's shortcuts off our keys, and gives the sliders' handles their names. */
function adoptControls(explorer: Element): void {
  explorer.setAttribute("data-lm-suppress-shortcuts", "true");
  for (const input of explorer.querySelectorAll(".iw-input")) {
    const name = input.querySelector(".widget-label")?.textContent?.split(" (")[0] ?? "";
    for (const handle of input.querySelectorAll("[role=slider]")) {
      handle.setAttribute("aria-label", name);
    }
  }
}

function render({ model, el }: { model: WidgetModel; el: HTMLElement }): () => void {
  // Each widget has its own copy of this module, so hover travels through the window.
  const channel = `invwidgets-hover:${model.get("link")}`;
  const board = new Board(model.get("views"), model.get("palettes"), {
    hover: (detail) => window.dispatchEvent(new CustomEvent(channel, { detail })),
    choose: (name, value) => model.send({ name, value }),
  });
  board.root.setAttribute("data-lm-suppress-shortcuts", "true");
  el.append(board.root);

  const onHover = (event: Event) => board.point((event as CustomEvent<Hover>).detail);
  const onStatus = () => board.show(model.get("status"));
  const onPreview = () => board.preview(model.get("preview"));
  const onSnapshot = () => {
    const snapshot = model.get("snapshot");
    board.draw("models" in snapshot ? (snapshot as Snapshot) : null);
  };
  const theme = new MutationObserver(() => board.draw());
  theme.observe(document.body, {
    attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"],
  });
  // The widget is not yet in the page, so this waits until it takes up room there.
  const arrival = new ResizeObserver(() => {
    if (!board.root.isConnected) return;
    const explorer = el.closest(".iw-explorer");
    if (explorer) adoptControls(explorer);
    if (document.body.dataset.jpThemeLight === undefined) board.draw();
  });
  arrival.observe(board.root);
  window.addEventListener(channel, onHover);
  model.on("change:snapshot", onSnapshot);
  model.on("change:status", onStatus);
  model.on("change:preview", onPreview);
  onPreview();
  onSnapshot();
  onStatus();

  return () => {
    theme.disconnect();
    arrival.disconnect();
    window.removeEventListener(channel, onHover);
    model.off("change:snapshot", onSnapshot);
    model.off("change:status", onStatus);
    model.off("change:preview", onPreview);
    board.root.remove();
  };
}

export default { render };
