// The download button. invwidgets/widgets/download.py is the other side.
import { el } from "./core/dom";
import type { WidgetModel } from "./core/host";
import type { DownloadMessage, DownloadTraits } from "./core/protocol";

type Model = Omit<WidgetModel<DownloadTraits, DownloadMessage>, "on"> & {
  on(event: "change:refusal", listener: () => void): void;
  on(event: "msg:custom", listener: (reply: DownloadMessage, buffers: BlobPart[]) => void): void;
};

const KERNEL_PATIENCE_MS = 2000;

function render({ model, el: parent }: { model: Model; el: HTMLElement }): void {
  const button = el("button", "jupyter-button iw-steady-button");
  const icon = el("i");
  button.append(icon, "Download");
  let awaited = "";

  function show(): void {
    icon.className = awaited ? "fa fa-spinner fa-spin" : "fa fa-download";
    button.title = model.get("refusal");
    button.disabled = Boolean(awaited || model.get("refusal"));
  }

  function finish(click: string, content: BlobPart | undefined): void {
    if (click !== awaited) return;
    awaited = "";
    show();
    if (!content) return;
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    Object.assign(el("a"), { href, download: model.get("file") }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  button.addEventListener("click", ({ detail }) => {
    if (detail > 1) return;
    const click = `${Math.random()}`;
    awaited = click;
    show();
    if (model.get("text")) setTimeout(() => finish(click, model.get("text")), KERNEL_PATIENCE_MS);
    model.send({ click });
  });
  model.on("msg:custom", (reply, [content]) => finish(reply.click, content));
  model.on("change:refusal", show);
  show();
  parent.append(button);
}

export default { render };
