// The entry point of a saved page: the explorer's cards, with controls of its own and no kernel.
import type { Cell } from "../cards/renderer";
import { el } from "../core/dom";
import type { Archive, Card, ChoiceMessage, StoredControl } from "../core/protocol";
import { CardGrid, withCell, withRow } from "../grid/grid";
import "../styles/inputs.css";
import { openPage, type Page } from "./page";
import { at, rebuild, withFineScale, withFittedScale } from "./rebuild";

/** A labelled slider or menu. */
class Control {
  readonly root: HTMLElement;
  private readonly readout = el("b");
  private readonly input: HTMLInputElement | HTMLSelectElement;

  constructor(
    title: string,
    kind: "slider" | "menu",
    private readonly stored: StoredControl,
    changed: () => void,
  ) {
    const { captions } = stored;
    this.input =
      kind === "menu"
        ? el("select", "", ...captions.map((caption, index) => new Option(caption, `${index}`)))
        : Object.assign(el("input"), { type: "range", min: 0, max: captions.length - 1 });
    this.input.setAttribute("aria-label", title);
    this.input.addEventListener("input", () => {
      this.set(this.index);
      changed();
    });
    this.root = el("div", "iw-page-input", el("span", "", title), this.readout, this.input);
    this.set(stored.start);
  }

  get index(): number {
    return Number(this.input.value);
  }

  /** The cards that change with this control, at its present value. */
  get cards(): Card[] {
    return this.stored.cards[this.index] ?? [];
  }

  set(index: number): void {
    this.input.value = `${index}`;
    if (this.input instanceof HTMLSelectElement) return;
    this.readout.textContent = at(this.stored.captions, index);
    this.input.setAttribute("aria-valuetext", at(this.stored.captions, index));
  }
}

function build(archive: Archive): Page {
  const scales = { captions: archive.color_scales, start: 0, cards: [] };
  const sparsity = new Control("sparsity", "slider", archive.sparsity, draw);
  const className = new Control("class", "menu", archive.class_name, draw);
  const scale = new Control("color scale", "menu", scales, draw);
  const controls = [
    new Control("divergence", "slider", archive.divergence, draw),
    sparsity,
    className,
    new Control("allowed drop", "slider", archive.max_drop, draw),
    scale,
  ];
  let cell = archive.cell;
  let window: [number, number] = [0, 1];

  function draw(): void {
    const labels = cell.map((step) => at(archive.value_labels, step));
    const classIndex = className.index ? className.index - 1 : null;
    const changed = controls.flatMap((control) => control.cards);
    const cards = archive.cards
      .map((card) => changed.find(({ name }) => name === card.name) ?? card)
      .map((card) => withRow(withCell(card, cell), sparsity.index))
      .map((card) => rebuild(card, archive, { cell, labels, classIndex, window }));
    const fine = (card: Card) => withFineScale(card, archive.fine_share);
    grid.draw(cards.map(at([(card: Card) => card, fine, withFittedScale], scale.index)));
  }

  function choose({ trait, value }: ChoiceMessage): void {
    if (trait === "cell") cell = value as Cell;
    if (trait === "_window") window = value as [number, number];
    if (trait === "sparsity") sparsity.set(value);
    if (trait === "class_name") {
      className.set(value === null ? 0 : archive.class_name.captions.indexOf(value, 1));
    }
    draw();
  }

  const grid: CardGrid = new CardGrid(
    { arrangement: "dashboard", palettes: archive.palettes, placeholders: {} },
    { hover: (hover) => grid.point(hover), pick() {}, choose },
  );
  const toolbar = el("div", "iw-page-controls", ...controls.map(({ root }) => root));
  grid.showPreview(archive.preview);
  return { grid, controls: [toolbar], draw };
}

await openPage(build);
