// The anywidget entry point of the explorer's views. Its styles serve every widget.
import "./board.css";
import "./plots.css";
import "./texts.css";
import "./controls.css";
import "./sheet/sheet.css";
import "./sheet/cards.css";
import "./wall/wall.css";
import { Board, type ViewName } from "./board";
import { mount, type WidgetModel } from "./host";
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

function render({ model, el }: { model: WidgetModel<Traits>; el: HTMLElement }): () => void {
  // Each widget has its own copy of this module, so hover travels through the window.
  const channel = `invwidgets-hover:${model.get("link")}`;
  const board = new Board(model.get("views"), model.get("palettes"), {
    hover: (detail) => window.dispatchEvent(new CustomEvent(channel, { detail })),
    choose: (name, value) => model.send({ name, value }),
  });
  const onHover = (event: Event) => board.point((event as CustomEvent<Hover>).detail);
  window.addEventListener(channel, onHover);
  const listeners = {
    preview: () => board.preview(model.get("preview")),
    snapshot() {
      const snapshot = model.get("snapshot");
      board.draw("models" in snapshot ? (snapshot as Snapshot) : null);
    },
    status: () => board.show(model.get("status")),
  };
  const unmount = mount(model, el, board.root, listeners, () => board.draw());
  return () => {
    window.removeEventListener(channel, onHover);
    unmount();
  };
}

export default { render };
