// The download button. invwidgets/widgets/download.py is the other side.
import { el } from "./core/dom";
import type { WidgetModel } from "./core/host";
import type { DownloadMessage, DownloadTraits } from "./core/protocol";

type Model = Omit<WidgetModel<DownloadTraits, DownloadMessage>, "on"> & {
  on(event: "msg:custom", listener: (reply: DownloadMessage, buffers: BlobPart[]) => void): void;
};

function render({ model, el: parent }: { model: Model; el: HTMLElement }): void {
  const button = el("button", "jupyter-button iw-steady-button");
  button.append(el("i", "fa fa-download"), "Download");
  const click = `${Math.random()}`;

  function save(content: BlobPart, type: string): void {
    const href = URL.createObjectURL(new Blob([content], { type }));
    Object.assign(el("a"), { href, download: model.get("file") }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  button.addEventListener("click", () => {
    if (!model.get("on_request")) return save(model.get("text"), "application/json");
    button.disabled = true;
    model.send({ click });
  });
  model.on("msg:custom", (reply, [content]) => {
    if (reply.click !== click) return;
    button.disabled = false;
    if (content) save(content, "application/octet-stream");
  });
  parent.append(button);
}

export default { render };
