// The upload button. invwidgets/widgets/uploader.py is the other side.
import { el } from "./core/dom";
import type { UploadMessage, UploadReply, UploadTraits } from "./core/protocol";

// The server drops a connection that brings more than 10 MB at once.
const PIECE = 4 * 2 ** 20;

interface WidgetModel {
  get(name: "label"): UploadTraits["label"];
  on(event: "msg:custom", callback: (reply: UploadReply) => void): void;
  off(event: "msg:custom", callback: (reply: UploadReply) => void): void;
  send(message: UploadMessage, callbacks?: undefined, buffers?: ArrayBuffer[]): void;
}

async function upload(
  model: WidgetModel,
  files: File[],
  report: (share: number) => void,
  stop: AbortSignal,
) {
  const id = Math.random().toString(36);
  const ask = (message: UploadMessage, buffers: ArrayBuffer[] = []) =>
    new Promise<boolean>((resolve) => {
      const end = (ok: boolean) => {
        model.off("msg:custom", listen);
        stop.removeEventListener("abort", abort);
        resolve(ok);
      };
      const listen = (reply: UploadReply) => reply.upload === id && end(reply.ok);
      const abort = () => end(false);
      if (stop.aborted) return abort();
      stop.addEventListener("abort", abort);
      model.on("msg:custom", listen);
      model.send(message, undefined, buffers);
    });

  const names = files.map(({ name }) => name);
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (!(await ask({ kind: "begin", upload: id, names, size }))) return;
  let sent = 0;
  for (const [index, file] of files.entries()) {
    for (let start = 0; start === 0 || start < file.size; start += PIECE) {
      // If the file has gone, the kernel misses its bytes and says so.
      const piece = await file
        .slice(start, start + PIECE)
        .arrayBuffer()
        .catch(() => new ArrayBuffer(0));
      if (!(await ask({ kind: "piece", upload: id, file: index }, [piece]))) return;
      sent += piece.byteLength;
      report(sent / Math.max(size, 1));
    }
  }
  await ask({ kind: "end", upload: id });
}

function render({ model, el: parent }: { model: WidgetModel; el: HTMLElement }): void {
  const input = Object.assign(el("input"), { type: "file", multiple: true, hidden: true });
  input.accept = ".zip,.csv,.tsv,.jsonl,.json,.xml,.heic,.heif,image/*";
  const text = new Text(model.get("label"));
  const button = el("button", "jupyter-button iw-upload", el("i", "fa fa-upload"), text);
  button.title = "A ZIP file or loose images, with any labels, masks or boxes";
  let running: AbortController | null = null;
  button.addEventListener("click", () => (running ? running.abort() : input.click()));
  input.addEventListener("change", async () => {
    const files = [...(input.files ?? [])];
    input.value = "";
    if (!files.length || running) return;
    const report = (share: number) => {
      text.data = `Cancel upload (${Math.floor(100 * share)}%)`;
    };
    running = new AbortController();
    report(0);
    try {
      await upload(model, files, report, running.signal);
    } finally {
      running = null;
      text.data = model.get("label");
    }
  });
  parent.append(button, input);
}

export default { render };
