// A page that is loaded anew no longer follows the kernel's updates of a widget's still picture, so
// the notebook would be saved with an older one. This puts the new one in its place.
import type { CardGridTraits, StillReply, StillRequest } from "../core/protocol";

const VIEW = "application/vnd.jupyter.widget-view+json";
// The usual update gets this long to arrive.
const PATIENCE_MS = 300;

interface Outputs {
  length: number;
  get(index: number): { data: Record<string, unknown>; metadata: Record<string, unknown> };
  set(index: number, output: object): void;
}

export interface StillModel {
  widget_manager?: { context?: { model?: { cells?: Iterable<{ outputs?: Outputs }> } } };
  get(name: "still"): CardGridTraits["still"];
  on(event: string, callback: (reply: StillReply) => void): void;
  off(event: string, callback: (reply: StillReply) => void): void;
  send(message: StillRequest): void;
}

/** Keeps the still picture up to date. Returns what ends that. */
export function keepStill(model: StillModel): () => void {
  /** The outputs that follow the widget's own, and hold another picture than `stamp`. */
  function* stale(stamp: string): Generator<[Outputs, number]> {
    for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
      for (let index = 1; outputs && index < outputs.length; index++) {
        const view = outputs.get(index - 1).data[VIEW] as { model_id?: string } | undefined;
        const own = outputs.get(index).metadata.invwidgets;
        if (view?.model_id === model.get("still")[0] && own && own !== stamp)
          yield [outputs, index];
      }
    }
  }
  let timer: number | undefined;
  function check(): void {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const [, stamp] = model.get("still");
      if (stamp && !stale(stamp).next().done) model.send({ still: stamp });
    }, PATIENCE_MS);
  }
  function put({ stamp, bundle }: StillReply): void {
    if (stamp !== model.get("still")[1]) return;
    for (const [outputs, index] of stale(stamp)) {
      outputs.set(index, {
        output_type: "display_data",
        data: bundle,
        metadata: { invwidgets: stamp },
      });
    }
  }
  model.on("change:still", check);
  model.on("msg:custom", put);
  check();
  return () => {
    clearTimeout(timer);
    model.off("change:still", check);
    model.off("msg:custom", put);
  };
}
