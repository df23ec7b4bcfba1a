// The download button. invwidgets/widgets/download.py is the other side.
import { el } from "./core/dom";
import type { WidgetModel } from "./core/host";
import type { DownloadTraits } from "./core/protocol";

type Model = WidgetModel<DownloadTraits>;

function render({ model, el: parent }: { model: Model; el: HTMLElement }): void {
  const button = el("button", "jupyter-button", el("i", "fa fa-download"), "Download");
  button.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([model.get("text")], { type: "application/json" }));
    Object.assign(el("a"), { href, download: model.get("file") }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  parent.append(button);
}

export default { render };
