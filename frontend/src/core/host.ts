// What every widget needs from the notebook around it.

/** A widget's `Traits` as the kernel set them, and a way to send it a `Message`. */
export interface WidgetModel<Traits, Message = never> {
  get<Name extends keyof Traits>(name: Name): Traits[Name];
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
  send(message: Message): void;
}

const OUR_KEYS = /^(Arrow(Left|Right|Up|Down)|Home|End|Page(Up|Down)|Enter| )$/;

/**
 * The notebook takes a key before it arrives, unless the focused element objects. Ours object only
 * to the keys that they use, so that saving and running a cell work as ever.
 */
function claimKey(event: KeyboardEvent): void {
  const target = event.target;
  if (!(target instanceof Element) || !target.closest(".iw-explorer, .iw-views")) return;
  const isTyped = target.matches("input:not([type=checkbox]), select") && event.key !== "Escape";
  const runsCell = event.shiftKey && event.key === "Enter";
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || runsCell);
  const isOurs = isPlain && (isTyped || OUR_KEYS.test(event.key));
  target.toggleAttribute("data-lm-suppress-shortcuts", isOurs);
}

/** Whatever opens another step of the workbench also brings its tabs into view. */
function revealTabs({ target, currentTarget }: Event): void {
  const leads =
    ".iw-tab, .iw-next button, .iw-add, .iw-openable, [data-view=diagnosis] .iw-plots button";
  const tabs = (currentTarget as Element).querySelector(":scope > .iw-tabs");
  const clicked = (target as Element).closest(leads);
  // The explorer shows one image in a panel of its own.
  if (tabs && clicked && !clicked.matches(".iw-dashboard .iw-openable")) {
    (currentTarget as Element).scrollIntoView({ block: "start" });
  }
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

/** ipywidgets joins a range's ends by a hyphen, which reads as a minus. Ours is another sign. */
function spellRange(readout: Element): void {
  if (readout.textContent?.includes("-"))
    readout.textContent = readout.textContent.replace("-", " to ");
}

/** Listens to clicks on a widget's controls, and gives the sliders' handles their names. */
function adoptControls(explorer: Element): void {
  explorer.addEventListener("click", revealTabs);
  explorer.addEventListener("click", revealComparison);
  explorer.addEventListener("click", answerOnce, true);
  explorer.addEventListener("keydown", answerOnce, true);
  for (const input of explorer.querySelectorAll(".iw-input")) {
    const name = input.querySelector(".widget-label")?.textContent?.split(" (")[0] ?? "";
    for (const handle of input.querySelectorAll("[role=slider]")) {
      handle.setAttribute("aria-label", name);
    }
  }
  for (const readout of explorer.querySelectorAll<HTMLElement>(".iw-range .widget-readout")) {
    if (readout.dataset.spelled) continue;
    readout.dataset.spelled = "yes";
    spellRange(readout);
    new MutationObserver(() => spellRange(readout)).observe(readout, { childList: true });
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
  const onKey = (event: KeyboardEvent) => claimKey(event);
  window.addEventListener("keydown", onKey, true);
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
    window.removeEventListener("keydown", onKey, true);
    theme.disconnect();
    arrival.disconnect();
    for (const [trait, listener] of entries) {
      model.off(`change:${trait}`, listener);
    }
    root.remove();
  };
}
