// What every widget needs from the notebook around it.

/** A widget's `Traits` as the kernel set them, and a way to send it a `Message`. */
export interface WidgetModel<Traits, Message = never> {
  get<Name extends keyof Traits>(name: Name): Traits[Name];
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
  send(message: Message): void;
}

/** Notebook 7 takes arrow keys before they arrive, unless the focused element itself objects. */
function claimKeys({ target }: Event): void {
  (target as Element).setAttribute("data-lm-suppress-shortcuts", "true");
}

/** A repair that is added to the explorer around it shows at that explorer's top. */
function revealComparison({ target, currentTarget }: Event): void {
  const repair = (target as Element).closest(".iw-add")?.closest(".iw-explorer");
  if (repair && repair !== currentTarget) {
    (currentTarget as Element).scrollIntoView({ block: "start", behavior: "smooth" });
  }
}

/**
 * Lets one click answer one question of the rating study. It stops the second half of a double
 * click, a key that is held down, and any click before the kernel has drawn the next question,
 * which it marks with a new class.
 */
function answerOnce(event: Event): void {
  if (!(event.target as Element).closest(".iw-once")) return;
  if (event instanceof KeyboardEvent) {
    if (event.repeat && event.key === "Enter") event.preventDefault();
    return;
  }
  const question = (event.currentTarget as Element).querySelector<HTMLElement>(".iw-question");
  if (!question) return;
  const isAnswered = question.dataset.answered === question.className;
  if (isAnswered || (event as MouseEvent).detail > 1) event.stopPropagation();
  else question.dataset.answered = question.className;
}

/** Keeps the notebook's shortcuts off our keys, and gives the sliders' handles their names. */
function adoptControls(explorer: Element): void {
  explorer.addEventListener("focusin", claimKeys);
  explorer.addEventListener("click", revealComparison);
  explorer.addEventListener("click", answerOnce, true);
  explorer.addEventListener("keydown", answerOnce, true);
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
export function mount<Traits, Message>(
  model: WidgetModel<Traits, Message>,
  parent: HTMLElement,
  root: HTMLElement,
  listeners: { [Name in keyof Traits]?: () => void },
  redraw: () => void,
): () => void {
  const entries = Object.entries(listeners) as [string, () => void][];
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
  for (const [trait, listener] of entries) {
    model.on(`change:${trait}`, listener);
    listener();
  }
  return () => {
    theme.disconnect();
    arrival.disconnect();
    for (const [trait, listener] of entries) {
      model.off(`change:${trait}`, listener);
    }
    root.remove();
  };
}
