// What a kind of card provides, and what it can ask of the grid around it.
import type { Tick } from "../core/frame";
import type { ChoiceMessage, Steps } from "../core/protocol";

export type Cell = [row: number, column: number];

/** What the pointer or the keyboard is on. Each kind of card follows the parts that it shows. */
export interface Hover {
  cell?: Cell;
  /** A λ. */
  row?: number;
  /** Of strips. The pinned model's column is another feature than the other model's. */
  column?: { pinned: boolean; index: number };
  point?: number;
}

export interface Context<Kind> {
  /** The card on show. */
  card(): Kind;
  /** The box around it, for classes and variables that its legend needs too. */
  box: HTMLElement;
  /** A color map, as 256 RGB triples in hexadecimal. */
  palette(name: string): string;
  /** Tells this card, and all linked ones if it is linked. */
  hover(hover: Hover): void;
  /** Reports a click on a card that is not linked. */
  pick(row: number, column: number): void;
  /** Reports a click on a linked card. */
  choose(choice: ChoiceMessage): void;
}

/** One card's elements. They last while cards of its name come, so focus stays, without flicker. */
export interface Chart<Kind> {
  root: HTMLElement;
  draw(card: Kind): void;
  /** Moves the marks and the line of numbers. It follows every `draw`. */
  point?(card: Kind, hover: Hover): void;
}

export interface Renderer<Kind> {
  chart(context: Context<Kind>): Chart<Kind>;
  /** One for all `cards` in a box. The context is that of the last. */
  legend?(cards: Kind[], context: Context<Kind>): HTMLElement | "";
  /** Buttons beside the title. */
  tools?(context: Context<Kind>): HTMLElement[];
}

/** Ticks at the middles of the labelled steps, from left to right. */
export const ticksOf = ({ ticks, names }: Steps): Tick[] =>
  ticks.map(([step, text]) => [(step + 0.5) / names.length, text]);
