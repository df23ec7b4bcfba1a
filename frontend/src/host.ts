// What every board needs from the notebook around it.
import type { Status } from "./snapshot";

export interface WidgetModel<Traits> {
  get<Name extends keyof Traits>(name: Name): Traits[Name];
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
  send(content: object): void;
}

/** Notebook 7 takes arrow keys before they arrive, unless the focused element itself objects. */
function claimKeys({ target }: Event): void {
  (target as Element).setAttribute("data-lm-suppress-shortcuts", "true");
}

/** Keeps the notebook's shortcuts off our keys, and gives the sliders' handles their names. */
function adoptControls(explorer: Element): void {
  explorer.addEventListener("focusin", claimKeys);
  for (const input of explorer.querySelectorAll(".iw-input")) {
    const name = input.querySelector(".widget-label")?.textContent?.split(" (")[0] ?? "";
    for (const handle of input.querySelectorAll("[role=slider]")) {
      handle.setAttribute("aria-label", name);
    }
  }
}

/**
 * Puts `root` in the page, calls each listener now and when its trait changes, and `redraw` when
 * the theme does. Returns what undoes it.
 */
export function mount<Traits>(
  model: WidgetModel<Traits>,
  parent: HTMLElement,
  root: HTMLElement,
  listeners: Record<string, () => void>,
  redraw: () => void,
): () => void {
  root.addEventListener("focusin", claimKeys);
  parent.append(root);
  const theme = new MutationObserver(redraw);
  theme.observe(document.body, {
    attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"],
  });
  // The widget is not yet in the page, so this waits until it takes up room there.
  const arrival = new ResizeObserver(() => {
    if (!root.isConnected) return;
    const explorer = parent.closest(".iw-explorer");
    if (explorer) adoptControls(explorer);
    if (document.body.dataset.jpThemeLight === undefined) redraw();
  });
  arrival.observe(root);
  for (const [trait, listener] of Object.entries(listeners)) {
    model.on(`change:${trait}`, listener);
    listener();
  }
  return () => {
    theme.disconnect();
    arrival.disconnect();
    for (const [trait, listener] of Object.entries(listeners)) {
      model.off(`change:${trait}`, listener);
    }
    root.remove();
  };
}

export function showStatus(root: HTMLElement, alert: HTMLElement, status: Status): void {
  root.dataset.state = status.state;
  root.classList.toggle("iw-stale", status.stale);
  root.setAttribute("aria-busy", String(status.state === "working"));
  alert.setAttribute("role", "alert");
  if (alert.textContent !== status.message) alert.textContent = status.message;
}
