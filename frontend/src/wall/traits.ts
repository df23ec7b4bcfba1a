// What the kernel sends. invwidgets/widgets/wall.py and gallery.py are the other side.
import type { Tick } from "../frame";
import type { Packed, Scale } from "../snapshot";

export interface Models {
  names: string[];
  verdicts: string[];
}

export interface Sprite {
  png: string;
  grid: [columns: number, rows: number];
  scale: Scale;
  colors: string;
  extremes: number[];
  quantity: string;
}

export interface Axis {
  label: string;
  /** From 0 to 1, for each model of `order`. */
  places: Packed;
  ticks: Tick[];
  /** For every model. */
  texts: string[];
}

export interface Arrangement {
  order: number[];
  sort: string;
  captions: string[];
  axes: [Axis, Axis];
}

export interface Traits {
  models: Models;
  tiles: Sprite;
  view: Arrangement;
  selected: number;
}

export const SIGNS: Record<string, string> = {
  invariant: "✓",
  variant: "✕",
  inconclusive: "?",
  failed: "!",
};
