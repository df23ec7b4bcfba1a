import { button, el, fill } from "./dom";

/** The box around a view: its title, a line below that, and its help behind a button. */
export class Shell {
  readonly root: HTMLElement;
  private readonly title = el("div", "iw-title");
  private readonly subtitle = el("div", "iw-subtitle");
  private readonly help = el("p", "iw-help");
  private readonly ask = button("?", "How to read this", () => {
    this.help.hidden = !this.help.hidden;
    this.ask.setAttribute("aria-expanded", String(!this.help.hidden));
  });

  constructor(name: string, tools: HTMLElement[], ...content: HTMLElement[]) {
    this.ask.setAttribute("aria-expanded", "false");
    this.help.hidden = true;
    const header = el("div", "iw-header", this.title, ...tools, this.ask);
    this.root = el("section", "iw-card", header, this.subtitle, this.help, ...content);
    this.root.dataset.view = name;
  }

  describe(title: string, subtitle: string, help: string): void {
    fill(this.title, title);
    this.root.setAttribute("aria-label", title);
    this.ask.setAttribute("aria-label", `How to read this: ${title}`);
    fill(this.subtitle, subtitle);
    this.subtitle.title = subtitle;
    fill(this.help, el("b", "", "How to read this. "), help);
  }
}
