import { button, el, fill } from "./dom";

/** The box around a chart: its title, a line below that, and its help behind a button. */
export class Box {
  readonly root: HTMLElement;
  private readonly title = el("div", "iw-title");
  private readonly subtitle = el("div", "iw-subtitle");
  private readonly help = el("p", "iw-help");
  private readonly helpButton = button("?", "How to read this", () => {
    this.help.hidden = !this.help.hidden;
    this.helpButton.setAttribute("aria-expanded", String(!this.help.hidden));
  });

  private readonly foldButton = button("Show", "Show or hide this card", () =>
    this.fold(!this.root.classList.contains("iw-folded")),
  );

  constructor(name: string, ...content: HTMLElement[]) {
    this.helpButton.setAttribute("aria-expanded", "false");
    this.help.hidden = true;
    const header = el("div", "iw-header", this.title, this.helpButton);
    this.root = el("section", "iw-card", header, this.subtitle, this.help, ...content);
    this.root.dataset.view = name;
  }

  /** Leaves only the title, until that or its button is clicked. */
  makeFoldable(): void {
    this.foldButton.classList.add("iw-fold");
    this.addTools([this.foldButton]);
    this.title.addEventListener("click", () => this.foldButton.click());
    this.fold(true);
  }

  private fold(isFolded: boolean): void {
    this.root.classList.toggle("iw-folded", isFolded);
    this.foldButton.setAttribute("aria-expanded", String(!isFolded));
    fill(this.foldButton, isFolded ? "Show" : "Hide");
  }

  /** Puts buttons beside the title. */
  addTools(tools: HTMLElement[]): void {
    this.helpButton.before(...tools);
  }

  describe(title: string, subtitle: string, help: string): void {
    fill(this.title, title);
    this.root.setAttribute("aria-label", title);
    this.helpButton.setAttribute("aria-label", `How to read this: ${title}`);
    fill(this.subtitle, subtitle);
    this.subtitle.title = subtitle;
    fill(this.help, el("b", "", "How to read this. "), help);
  }
}
