// The anywidget entry point of invwidgets/widgets/mirror.py: plain controls around card grids.
import gridWidget from "../grid";
import "../styles/inputs.css";
import "./mirror.css";
import { el, fill } from "../core/dom";
import type { WidgetModel } from "../core/host";
import type { CardGridTraits, MirrorMessage, MirrorTraits, Part } from "../core/protocol";

type Model = WidgetModel<MirrorTraits, MirrorMessage>;

interface Drawn {
  root: HTMLElement;
  update(part: Part): void;
  remove?(): void;
}

/** A menu, or a slider with one input for each handle. */
function control(first: Part, send: (indices: number[]) => void): Drawn {
  let captions = first.captions;
  const inputs = first.indices.map(() =>
    first.kind === "menu" ? el("select") : Object.assign(el("input"), { type: "range" }),
  );
  const [title, readout] = [el("span"), el("b")];
  const chosen = () => inputs.map((input) => Number(input.value));
  const describe = () => {
    if (first.kind === "slider")
      fill(
        readout,
        chosen()
          .map((index) => captions[index])
          .join("to"),
      );
  };
  for (const input of inputs) {
    input.addEventListener("input", describe);
    // Each change is answered before the next here, so only a slider's last position is sent.
    input.addEventListener("change", () => send(chosen()));
  }
  return {
    root: el("div", "iw-page-input", title, readout, el("div", "iw-handles", ...inputs)),
    update(part) {
      captions = part.captions;
      fill(title, part.title);
      for (const [handle, input] of inputs.entries()) {
        if (input instanceof HTMLInputElement) input.max = `${captions.length - 1}`;
        else fill(input, ...captions.map((caption, index) => new Option(caption, `${index}`)));
        Object.assign(input, { value: `${part.indices[handle]}`, disabled: part.disabled });
        input.setAttribute("aria-label", part.title);
      }
      describe();
    },
  };
}

/** A card grid, which takes its part of the mirror's traits for a model of its own. */
function grid(id: string, model: Model): Drawn {
  const root = el("div");
  const listeners = new Map<string, () => void>();
  let traits = model.get("grids")[id] as CardGridTraits;
  const remove = gridWidget.render({
    el: root,
    model: {
      get: (name) => traits[name],
      on: (event, callback) => listeners.set(event, callback),
      off: (event) => listeners.delete(event),
      send: (message) => model.send({ id, indices: [], of_grid: message }),
    },
  });
  return {
    root,
    remove,
    update() {
      const latest = model.get("grids")[id];
      if (!latest || latest === traits) return;
      traits = latest;
      for (const listener of listeners.values()) listener();
    },
  };
}

function create(part: Part, model: Model): Drawn {
  const send = (indices: number[]) => model.send({ id: part.id, indices, of_grid: null });
  if (part.kind === "grid") return grid(part.id, model);
  if (part.kind === "slider" || part.kind === "menu") return control(part, send);
  if (part.kind === "button") {
    const root = el("button", "jupyter-button");
    root.addEventListener("click", () => send([]));
    const update = ({ title, disabled, indices }: Part) => {
      Object.assign(root, { textContent: title, disabled }).classList.toggle(
        "mod-active",
        !!indices[0],
      );
    };
    return { root, update };
  }
  const root = el("div", `iw-mirror-${part.kind}`);
  return { root, update: ({ kind, title }) => kind === "label" && fill(root, title) };
}

function render({ model, el: parent }: { model: Model; el: HTMLElement }): () => void {
  const drawn = new Map<string, Drawn>();
  function draw(): void {
    const parts = model.get("parts");
    for (const [id, each] of drawn) {
      if (parts.some((part) => part.id === id)) continue;
      each.remove?.();
      each.root.remove();
      drawn.delete(id);
    }
    for (const part of parts) {
      if (part.kind === "grid" && !model.get("grids")[part.id]) continue; // Its traits follow.
      if (!drawn.has(part.id)) {
        const created = create(part, model);
        created.root.classList.add(...part.classes.filter((name) => name !== "iw-input"));
        (drawn.get(part.parent)?.root ?? parent).append(created.root);
        drawn.set(part.id, created);
      }
      const each = drawn.get(part.id) as Drawn;
      each.root.style.display = part.hidden ? "none" : "";
      each.update(part);
    }
  }
  const events = ["change:parts", "change:grids"];
  for (const event of events) model.on(event, draw);
  draw();
  return () => {
    for (const event of events) model.off(event, draw);
    for (const each of drawn.values()) each.remove?.();
  };
}

export default { render };
