// The download button. invwidgets/widgets/download.py is the other side.
import { el } from "./dom";
import type { WidgetModel } from "./host";

type Model = WidgetModel<{ file: string; text: string }>;

function render({ model, el: home }: { model: Model; el: HTMLElement }): void {
  const button = el("button", "jupyter-button", el("i", "fa fa-download"), "Download");
  button.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([model.get("text")], { type: "application/json" }));
    Object.assign(el("a"), { href, download: model.get("file") }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  home.append(button);
}

export default { render };
