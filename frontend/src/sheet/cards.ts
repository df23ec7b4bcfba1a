// What the kernel sends. invwidgets/widgets/sheet.py is the other side.
import type { Cell, Packed, Scale } from "../snapshot";

interface Common {
  name: string;
  title: string;
  subtitle: string;
  help: string;
  notes: string[];
}

export interface HeatmapCard extends Common {
  kind: "heatmap";
  values: Packed;
  rows: string[];
  columns: string[];
  /** The columns to label. Without these, all are, upright. */
  ticks: [number, string][] | null;
  labels: [x: string, y: string];
  quantity: string;
  scale: Scale;
  done: boolean[];
  selected: Cell | null;
}

export interface PointsCard extends Common {
  kind: "points";
  points: Packed;
  reach: number;
  scale: Scale;
}

export interface BarsCard extends Common {
  kind: "bars";
  bars: [string, number | null][];
}

export type Card = HeatmapCard | PointsCard | BarsCard;

export interface Outside {
  palettes: Record<string, string>;
  pick(row: number, column: number): void;
  /** The point under the pointer, in all clouds. */
  hover: EventTarget;
}

/** It lasts across cards of one name, so focus stays and nothing flickers. */
export interface Drawing<Kind> {
  root: HTMLElement;
  draw(card: Kind): void;
}
